"""Whether the models fit the pools, and how many nodes and how much quota that takes."""

import math
from collections import Counter
from collections.abc import Sequence

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import AzureTarget, Pool
from tunedock_infra.stack.machines import Machine
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# What AKS and its daemons leave of a node.
_RESERVED_CORES = 1
_USABLE_MEMORY = 0.8


def check_capacity(azure: AzureTarget, workloads: Sequence[Model]) -> None:
    for name, pool in azure.all_pools.items():
        models = [model for model in workloads if model.config.pool == name]
        for model in models:
            _check_pod(model, name, pool)
        remedy = f"Raise azure.pools.{name}.max_nodes" if name in azure.pools else "Add a pool under azure.pools"
        if (needed := nodes_needed(pool, models)) > pool.max_nodes:
            raise UserError(
                f"The models in the pool {name} need {needed} nodes, and it has {pool.max_nodes}. {remedy}."
            )
        for model in models:
            if model.config.rollout == "surge" and nodes_needed(pool, models, surging=model) > pool.max_nodes:
                sharing = " or its time_slices" if pool.machine.gpus else ""
                raise UserError(
                    f"{model.key}: a new version starts beside the old one, and the pool {name} has no room for that. "
                    f"{remedy}{sharing}, or accept downtime with `rollout: replace`."
                )


def nodes_needed(pool: Pool, models: Sequence[Model], surging: Model | None = None) -> int:
    """A lower bound: it takes pods to pack without gaps."""
    pods = [model for model in models for _ in range(model.config.replicas + (model is surging))]
    shares = zip(*(_shares_of_node(model, pool) for model in pods), strict=True)
    return max((math.ceil(round(sum(each), 6)) for each in shares), default=0)


def usable(machine: Machine) -> tuple[float, float]:
    """The cores and GiB of a node that pods can have."""
    return machine.cores - _RESERVED_CORES, machine.memory_gib * _USABLE_MEMORY


def cores_by_quota(azure: AzureTarget) -> Counter[str]:
    """The cores that each of the subscription's quotas has to allow, with every pool full and being patched."""
    cores: Counter[str] = Counter()
    for pool in azure.all_pools.values():
        nodes = pool.max_nodes + (pool.spare_node and not pool.spot)
        for quota in ["lowPriorityCores"] if pool.spot else [pool.machine.quota_family, "cores"]:
            cores[quota] += nodes * pool.machine.cores
    return cores


def _shares_of_node(model: Model, pool: Pool) -> tuple[float, float, float]:
    machine = pool.machine
    cores, memory_gib = usable(machine)
    return (
        sizing.cores(model) / cores,
        sizing.memory_mib(model) / (memory_gib * 1024),
        1 / (machine.gpus * pool.time_slices) if machine.gpus else 0,
    )


def _check_pod(model: Model, name: str, pool: Pool) -> None:
    available = pool.machine.gpu_gib / pool.time_slices
    if model.config.gpu and (needed := sizing.gpu_gib(model)) > available:
        raise UserError(
            f"{model.key} needs about {needed:.1f} GiB of GPU memory, and the pool {name} gives a pod {available:.1f}. "
            f"Lower its workers or azure.pools.{name}.time_slices, or choose a larger vm_size."
        )
    if max(_shares_of_node(model, pool)) > 1:
        raise UserError(
            f"{model.key} asks for {sizing.cores(model):g} cores and {sizing.memory_mib(model) / 1024:.1f} GiB, which "
            f"no {pool.vm_size} has free. Lower its cpu, memory_gib or workers, or use a pool with a larger vm_size."
        )
