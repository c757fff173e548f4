"""The network policy of training pods."""

from pulumi_kubernetes.networking import v1

from tunedock_infra.kubernetes.network import DENY_ALL
from tunedock_infra.stack.config.training import TrainingConfig
from tunedock_infra.stack.site import JOB_LABEL

# Private networks, and the addresses at which a cloud's nodes get their own credentials.
_NOT_PUBLIC = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "168.63.129.16/32"]


def training_policy(config: TrainingConfig) -> v1.NetworkPolicySpecArgsDict:
    """The hub's files come from addresses that change, so all of public HTTPS is open."""
    system = {"kubernetes.io/metadata.name": "kube-system"}
    egress: list[v1.NetworkPolicyEgressRuleArgsDict] = [
        {
            "ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")],
            "to": [{"namespace_selector": {"match_labels": system}}],
        },
        {"ports": [{"port": 443}], "to": [{"ip_block": {"cidr": "0.0.0.0/0", "except_": _NOT_PUBLIC}}]},
    ]
    if config.egress_ranges:
        egress.append({"to": [{"ip_block": {"cidr": str(each)}} for each in config.egress_ranges]})
    policy: v1.NetworkPolicySpecArgsDict = {
        **DENY_ALL,
        "pod_selector": {"match_expressions": [{"key": JOB_LABEL, "operator": "Exists"}]},
        "egress": egress,
    }
    if config.ray:
        # Ray runs the code of whoever connects, so only this namespace may: its own nodes, and the operator.
        policy["ingress"] = [{"from_": [{"pod_selector": {}}]}]
        egress.append({"to": [{"pod_selector": {}}]})
    return policy
