"""A storage account's IP rules."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

from pulumi_azure_native import storage


def firewall(allowed_from: Sequence[IPv4Network] | None) -> storage.NetworkRuleSetArgsDict:
    return {
        "default_action": storage.DefaultAction("Allow" if allowed_from is None else "Deny"),
        "ip_rules": [{"i_p_address_or_range": each} for each in _firewall_rules(allowed_from or [])],
    }


def _firewall_rules(ranges: Sequence[IPv4Network]) -> Iterator[str]:
    """The firewall takes a /31 or a /32 only as single addresses."""
    for network in ranges:
        yield from map(str, network) if network.prefixlen > 30 else [str(network)]
