"""A storage account's network rules."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

import pulumi
from pulumi_azure_native import storage

from tunedock_infra.stack.config.azure import AzureTarget

OPEN: storage.NetworkRuleSetArgsDict = {"default_action": storage.DefaultAction.ALLOW, "ip_rules": []}


def firewall(target: AzureTarget, *own_subnets: pulumi.Input[str]) -> storage.NetworkRuleSetArgsDict:
    rules: storage.NetworkRuleSetArgsDict = {
        "default_action": storage.DefaultAction("Allow" if target.allowed_from is None else "Deny"),
        "ip_rules": [{"i_p_address_or_range": each} for each in _firewall_rules(target.allowed_from or [])],
    }
    if subnets := [*own_subnets, *target.allowed_subnets]:
        rules["virtual_network_rules"] = [{"virtual_network_resource_id": each} for each in subnets]
    return rules


def _firewall_rules(ranges: Sequence[IPv4Network]) -> Iterator[str]:
    """The firewall takes a /31 or a /32 only as single addresses."""
    for network in ranges:
        yield from map(str, network) if network.prefixlen > 30 else [str(network)]
