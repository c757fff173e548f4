"""Choosing a model's node pool."""

import itertools
from dataclasses import replace

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import SYSTEM_POOL, check_public_name
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.stack.machines import MACHINES, gpus_of
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.options import Changes, Option, choices, other_size

# Of both the CUDA driver and the A10 sizes' GRID driver, in AKS's node images of December 2026.
_DRIVER = 580


def place(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key, azure = f"models.{name}", stack.azure
    assert azure
    if config.exposure == "public":
        check_public_name(name)
    if config.pool and config.pool == azure.training_pool:
        raise UserError(f"{key}.pool: the pool {config.pool} is kept for training. Name another.")
    serving = {each: pool for each, pool in azure.pools.items() if not pool.training}
    suitable = [each for each, pool in serving.items() if config.wants_gpu in (None, pool.machine.gpus > 0)]
    pool = config.pool or (suitable[0] if len(suitable) == 1 else None if suitable else SYSTEM_POOL)
    if pool is None or pool not in azure.all_pools:
        raise UserError(f"{key}.pool: name one of the pools: {', '.join([SYSTEM_POOL, *serving])}.")
    has_gpu = azure.all_pools[pool].machine.gpus > 0
    if config.gpu not in (None, has_gpu):
        raise UserError(
            f"{key}.gpu is {str(config.gpu).lower()}, and the pool {pool} has {'GPUs' if has_gpu else 'no GPU'}. "
            "Name a pool that suits it, from azure.pools."
        )
    share = config.gpu_share or 1 / azure.all_pools[pool].time_slices
    return config.model_copy(update={"pool": pool, "gpu": has_gpu, "gpu_share": share})


def gpus(model: Model, stack: StackConfig) -> Gpus | None:
    assert stack.azure
    pool = stack.azure.all_pools[str(model.config.pool)]
    whole = gpus_of(pool.vm_size, _DRIVER)
    return whole and replace(whole, time_slices=pool.time_slices)


def options(model: Model, stack: StackConfig) -> list[Option]:
    azure, name = stack.azure, str(model.config.pool)
    assert azure
    pool, move = azure.all_pools[name], Changes()
    if name == SYSTEM_POOL:
        # Its size is fixed, so the model needs a new pool.
        name = next(f"pool{number}" for number in itertools.count(1) if f"pool{number}" not in azure.pools)
        move = {f"{model.key}.pool": name}
    key = f"azure.pools.{name}"
    slices = choices(f"{key}.time_slices", range(pool.time_slices - 1, 0, -1))
    disks = choices(f"{key}.disk_gib", (gib for gib in (512, 2048) if gib > pool.node_disk_gib))
    unshared = choices(f"{key}.time_slices", [1] if pool.time_slices > 1 else [])
    return [Option(sharing | disk) for disk in disks for sharing in slices if (sharing or disk) and not move] + [
        other_size(pool.machine, machine, {f"{key}.vm_size": size} | move | sharing | disk)
        for size, machine in MACHINES.items()
        if (size != pool.vm_size or move) and (machine.gpus or not pool.machine.gpus)
        for disk, sharing in itertools.product(disks, unshared)
    ]
