"""Node pools, and the labels and taints that steer pods to them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_azure_native import containerservice

from tunedock_infra.azure.scope import Scope
from tunedock_infra.kubernetes.cluster import GPU
from tunedock_infra.stack.config.azure import MAX_PODS, AzureTarget, Pool

_SPOT = "kubernetes.azure.com/scalesetpriority"


def pool_labels(name: str) -> dict[str, str]:
    return {"tunedock/pool": name}


def pool_taints(pool: Pool) -> dict[str, str]:
    """AKS adds the spot taint by itself. Naming it keeps a refresh from seeing a change."""
    taints = ({GPU: "present"} if pool.machine.gpus else {}) | ({_SPOT: "spot"} if pool.spot else {})
    # Any other pod would keep a node from being removed.
    return taints | ({"tunedock/training": "only"} if pool.training else {})


def pool_properties(name: str, pool: Pool, zones: Sequence[int], subnet: pulumi.Input[str]) -> dict[str, Any]:
    properties = {
        "vm_size": pool.vm_size,
        "type": "VirtualMachineScaleSets",
        "os_type": "Linux",
        "max_pods": MAX_PODS,
        "vnet_subnet_id": subnet,
        "availability_zones": [str(zone) for zone in sorted(set(zones))] or None,
        "enable_auto_scaling": True,
        "count": pool.min_nodes,
        "min_count": pool.min_nodes,
        "max_count": pool.max_nodes,
        "os_disk_type": "Ephemeral" if pool.has_ephemeral_disk else "Managed",
        "os_disk_size_gb": pool.node_disk_gib,
        "node_labels": pool_labels(name) | ({_SPOT: "spot"} if pool.spot else {}),
        "node_taints": [f"{key}={value}:NoSchedule" for key, value in pool_taints(pool).items()] or None,
    }
    if pool.machine.gpus:
        properties["gpu_profile"] = {"driver": "Install"}
    if pool.spot:
        # -1 means that a node is taken back only for want of capacity, and never over its price.
        return properties | {"scale_set_priority": "Spot", "scale_set_eviction_policy": "Delete", "spot_max_price": -1}
    surge = {"max_surge": "1"} if pool.spare_node else {"max_surge": "0", "max_unavailable": "1"}
    return properties | {"upgrade_settings": surge}


def node_pool(
    name: str,
    scope: Scope[AzureTarget],
    cluster: pulumi.Input[str],
    subnet: pulumi.Input[str],
    opts: pulumi.ResourceOptions,
) -> containerservice.AgentPool:
    pool = scope.target.pools[name]
    # The immutable properties are hashed into the name, so a change creates a new pool before the old one drains.
    fixed = repr([pool.vm_size, pool.spot, sorted(set(scope.target.zones)), MAX_PODS, *filter(None, [pool.disk_gib])])
    azure_name = name + hashlib.sha256(fixed.encode()).hexdigest()[:4]
    return containerservice.AgentPool(
        azure_name,
        agent_pool_name=azure_name,
        resource_group_name=scope.group,
        resource_name_=cluster,
        mode="User",
        **pool_properties(name, pool, scope.target.zones, subnet),
        opts=opts.merge(pulumi.ResourceOptions(ignore_changes=["count", "orchestratorVersion"])),
    )
