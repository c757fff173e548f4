"""What a stack costs in a month, roughly."""

from collections.abc import Sequence

from tunedock_infra.stack.config.azure import AzureTarget
from tunedock_infra.stack.machines import HOURS_IN_A_MONTH, PRICES_DATED
from tunedock_infra.targets.aks.capacity import nodes_needed
from tunedock_infra.workload.model import Model

# Spot prices move. This is about the lowest share of the list price that they reach.
_LOWEST_SPOT_SHARE = 0.2
_REGISTRY = {"Basic": 5, "Standard": 20}
_LOAD_BALANCER, _PUBLIC_ADDRESS, _STANDARD_TIER = 18, 4, 73
# By the most GiB that each tier of premium disk holds.
_MANAGED_DISKS = {128: 20, 256: 38, 512: 73, 1024: 135, 2048: 259}
_STORE_PER_GIB, _ZONAL_STORE_PER_GIB = 0.16, 0.2


def monthly_dollars(azure: AzureTarget, workloads: Sequence[Model]) -> tuple[int, int, int]:
    """With the cluster stopped, with each pool as small as its models allow, and with each full."""
    addresses = 1 + sum(model.config.exposure == "public" for model in workloads)
    shares = 2 if azure.training_pool else 1
    stopped = (
        _REGISTRY[azure.container_registry_tier]
        + _LOAD_BALANCER
        + _PUBLIC_ADDRESS * addresses
        + shares * azure.store_gib * (_ZONAL_STORE_PER_GIB if azure.zones else _STORE_PER_GIB)
    )
    low = high = stopped + _STANDARD_TIER * (azure.tier == "Standard")
    for name, pool in azure.all_pools.items():
        models = [model for model in workloads if model.config.pool == name]
        fewest = max(pool.min_nodes, nodes_needed(name, pool, models))
        node = pool.machine.dollars_per_hour * HOURS_IN_A_MONTH
        tier = min(gib for gib in _MANAGED_DISKS if gib >= pool.node_disk_gib)
        disk = 0 if pool.has_ephemeral_disk else _MANAGED_DISKS[tier]
        low += fewest * (node * (_LOWEST_SPOT_SHARE if pool.spot else 1) + disk)
        high += pool.max_nodes * (node + disk)
    return round(stopped), round(low), round(high)


def describe_cost(azure: AzureTarget, workloads: Sequence[Model]) -> str:
    _, low, high = monthly_dollars(azure, workloads)
    return (
        f"About ${low:,} a month when idle, and up to ${high:,} with every pool full "
        f"(East US list prices from a table of {PRICES_DATED}, without traffic and metrics)."
    )
