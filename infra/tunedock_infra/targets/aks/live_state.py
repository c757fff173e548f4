"""What Azure changes behind Pulumi's back: whether the cluster runs, and how many nodes each pool has."""

import asyncio
from collections.abc import Mapping
from typing import Any

import pulumi

from tunedock.errors import UserError
from tunedock_infra.clients.management import Management

API_VERSION = "2025-09-01"


def stopped_message(group: str, cluster: str) -> str:
    return f"The cluster is stopped. To use or change it, run: az aks start --resource-group {group} --name {cluster}"


def update_guard() -> pulumi.ResourceHookBinding:
    """For the cluster and its pools.

    An update sends the whole resource, and for an ignored property the value in the state. Unless that has been
    refreshed, AKS would scale the pool back to it, which for a GPU pool is no nodes at all.
    """

    async def before_update(arguments: pulumi.ResourceHookArgs) -> None:
        await asyncio.to_thread(_check_update, arguments.id, arguments.new_inputs or {})

    return pulumi.ResourceHookBinding(before_update=[pulumi.ResourceHook("node-counts", before_update)])


def _check_update(resource_id: str, inputs: Mapping[str, Any]) -> None:
    cluster_id, _, pool = resource_id.partition("/agentPools/")
    live = (Management(API_VERSION).get(cluster_id) or {}).get("properties", {})
    if live.get("powerState", {}).get("code") == "Stopped":
        parts = cluster_id.split("/")
        raise UserError(stopped_message(parts[4], parts[-1]))
    counts = {each["name"]: each["count"] for each in live.get("agentPoolProfiles", [])}
    sent = {pool: inputs["count"]} if pool else {each["name"]: each["count"] for each in inputs["agentPoolProfiles"]}
    for name, count in sent.items():
        if counts.get(name, count) != count:
            raise UserError(
                f"The pool {name} has autoscaled to {counts[name]} nodes, and this update would set it back to "
                f"{count:.0f}. Nothing was sent. Run `pulumi up --refresh`."
            )
