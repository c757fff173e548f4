"""Choosing a model's node pool."""

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import SYSTEM_POOL, check_public_name
from tunedock_infra.stack.config.model import ModelConfig
from tunedock_infra.stack.config.whole import StackConfig


def place(name: str, config: ModelConfig, stack: StackConfig) -> ModelConfig:
    key, azure = f"models.{name}", stack.azure
    assert azure
    if config.exposure == "public":
        check_public_name(name)
    if config.pool and config.pool == azure.training_pool:
        raise UserError(f"{key}.pool: the pool {config.pool} is kept for training. Name another.")
    serving = {each: pool for each, pool in azure.pools.items() if not pool.training}
    suitable = [each for each, pool in serving.items() if config.gpu in (None, pool.machine.gpus > 0)]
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
