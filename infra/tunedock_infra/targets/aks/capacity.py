"""Whether the models fit the pools, and how many nodes and how much quota that takes."""

import math
from collections import Counter
from collections.abc import Sequence

from tunedock.errors import UserError
from tunedock_infra.stack.config.azure import MAX_PODS, SYSTEM_POOL, AzureTarget, Pool
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.workload import sizing
from tunedock_infra.workload.model import Model

# A system pool can never change its pod limit, and a cluster that was made without one has AKS's default.
_SYSTEM_MAX_PODS = 250
# Allowances for the DaemonSets that run on every node: networking, storage drivers, metrics and the device plugin.
_DAEMON_PODS, _DAEMON_CORES, _DAEMON_GIB = 15, 0.6, 1
# The share of a VM's nominal memory that its kernel reports.
_REPORTED_MEMORY = 0.97
# The kubelet evicts pods when less than a tenth of the disk is free. The system and the images are on it too.
_USABLE_DISK, _SYSTEM_DISK_GIB = 0.9, 40


def check_capacity(azure: AzureTarget, workloads: Sequence[Model]) -> None:
    for name, pool in azure.all_pools.items():
        models = [model for model in workloads if model.config.pool == name and not model.is_parked]
        remedy = f"Raise azure.pools.{name}.max_nodes" if name in azure.pools else "Add a pool under azure.pools"
        if (needed := nodes_needed(name, pool, models)) > pool.max_nodes:
            raise UserError(
                f"The models in the pool {name} need {needed} nodes, and it has {pool.max_nodes}. {remedy}."
            )
        for model in models:
            if model.config.rollout == "surge" and nodes_needed(name, pool, models, surging=model) > pool.max_nodes:
                sharing = " or its time_slices" if pool.machine.gpus and not model.plan.may_use_vllm else ""
                raise UserError(
                    f"{model.key}: a new version starts beside the old one, and the pool {name} has no room for that. "
                    f"{remedy}{sharing}, or accept downtime with `rollout: replace`."
                )


def check_store(azure: AzureTarget, workloads: Sequence[Model]) -> None:
    gib = sum({file.digest: file.size for model in workloads for file in model.files}.values()) / 2**30
    if gib > azure.store_gib:
        raise UserError(
            f"The models' archives take {gib:.0f} GiB, and the store has {azure.store_gib}. Set `azure.store_gib: "
            f"{100 * math.ceil(2 * gib / 100)}`, which also holds their next releases, and makes the store faster."
        )


def shortage(model: Model, stack: StackConfig) -> str | None:
    assert stack.azure
    pool = stack.azure.all_pools[name := str(model.config.pool)]
    # `auto` must not crowd out the pods on a node's other GPUs.
    is_optional = model.plan.may_use_vllm and model.config.engine == "auto" and model.gpus == 1
    disk_gib, free_gib = sizing.disk_mib(model) / 1024, _disk_gib(pool) / (pool.machine.gpus if is_optional else 1)
    if disk_gib > free_gib:
        return f"needs {disk_gib:.0f} GiB of scratch disk, and gets {free_gib:.0f} in the pool {name}"
    if max(_shares_of_node(model, name, pool)) > 1:
        return (
            f"asks for {sizing.cores(model):g} cores and {sizing.memory_mib(model) / 1024:.1f} GiB, "
            f"which no {pool.vm_size} has free"
        )
    return None


def nodes_needed(name: str, pool: Pool, models: Sequence[Model], surging: Model | None = None) -> int:
    """A lower bound: pods pack without gaps, except that no two which need over half a node share one."""
    pods = [model for model in models for _ in range(model.config.replicas + (model is surging))]
    shares = zip(*(_shares_of_node(model, name, pool) for model in pods), strict=True)
    return max((max(math.ceil(round(sum(each), 6)), sum(one > 0.5 for one in each)) for each in shares), default=0)


def usable(name: str, pool: Pool) -> tuple[float, float]:
    """The cores and GiB of one of the pool's nodes that our pods can have, after AKS's reservations."""
    machine, max_pods = pool.machine, _SYSTEM_MAX_PODS if name == SYSTEM_POOL else MAX_PODS
    reserved_cores = 0.1 + 0.01 * machine.cores
    reserved_mib, eviction_threshold_mib = min(20 * max_pods + 50, machine.memory_gib * 1024 / 4), 100
    allocatable_gib = machine.memory_gib * _REPORTED_MEMORY - (reserved_mib + eviction_threshold_mib) / 1024
    return math.floor(machine.cores - reserved_cores - _DAEMON_CORES), allocatable_gib - _DAEMON_GIB


def cores_by_quota(azure: AzureTarget) -> Counter[str]:
    """The cores that each of the subscription's quotas has to allow, with every pool full and being patched."""
    cores: Counter[str] = Counter()
    for pool in azure.all_pools.values():
        nodes = pool.max_nodes + (pool.spare_node and not pool.spot)
        for quota in ["lowPriorityCores"] if pool.spot else [pool.machine.quota_family, "cores"]:
            cores[quota] += nodes * pool.machine.cores
    return cores


def _shares_of_node(model: Model, name: str, pool: Pool) -> tuple[float, ...]:
    machine = pool.machine
    cores, memory_gib = usable(name, pool)
    return (
        sizing.cores(model) / cores,
        sizing.memory_mib(model) / (memory_gib * 1024),
        sizing.disk_mib(model) / (_disk_gib(pool) * 1024),
        model.gpus / (machine.gpus * pool.time_slices) if machine.gpus else 0,
        1 / (MAX_PODS - _DAEMON_PODS),
    )


def _disk_gib(pool: Pool) -> float:
    return pool.node_disk_gib * _USABLE_DISK - _SYSTEM_DISK_GIB
