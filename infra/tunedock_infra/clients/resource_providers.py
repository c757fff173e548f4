"""The resource providers that a subscription has to have registered. Only a role on the subscription can do that."""

from collections.abc import Set

from tunedock_infra.clients.tools import ask_tool
from tunedock_infra.stack.config.whole import StackConfig

_CLUSTER = {"Compute", "ContainerRegistry", "ContainerService", "ManagedIdentity", "Network", "Storage"}
_MONITORING = {"AlertsManagement", "Dashboard", "Insights", "Monitor"}
_WORKSPACE = {"Insights", "KeyVault", "MachineLearningServices", "OperationalInsights", "Storage"}
_ENDPOINTS = {"Cdn", "ContainerRegistry", "PolicyInsights"}
ALL = _CLUSTER | _MONITORING | _WORKSPACE | _ENDPOINTS


def needed_by(config: StackConfig) -> set[str]:
    if not config.azure:
        return _WORKSPACE | _ENDPOINTS
    return _CLUSTER.union(_MONITORING if config.azure.monitoring else (), _WORKSPACE if config.registry else ())


def unregistered(subscription: str, wanted: Set[str]) -> list[str]:
    listed = ask_tool("az", "provider", "list", "--subscription", subscription, "--output", "json")
    # Azure spells some of them in lowercase.
    missing = {each.get("namespace", "").lower() for each in listed if each.get("registrationState") != "Registered"}
    return [f"Microsoft.{name}" for name in sorted(wanted) if f"microsoft.{name.lower()}" in missing]
