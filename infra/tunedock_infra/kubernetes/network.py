"""Network policies. Nothing is allowed but what a pod's own policy names."""

from pulumi_kubernetes.networking import v1

from tunedock_infra.jobs.config import TrainingConfig
from tunedock_infra.jobs.site import JOB_LABEL
from tunedock_infra.kubernetes.cluster import labels
from tunedock_infra.models import Model

DENY_ALL: v1.NetworkPolicySpecArgsDict = {"pod_selector": {}, "policy_types": ["Ingress", "Egress"]}
# Private networks, and the addresses at which a cloud's nodes get their own credentials.
_NOT_PUBLIC = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "168.63.129.16/32"]


def model_policy(model: Model, metrics_namespace: str) -> v1.NetworkPolicySpecArgsDict:
    scraper = {"kubernetes.io/metadata.name": metrics_namespace}
    ingress: list[v1.NetworkPolicyIngressRuleArgsDict] = [
        {"ports": [{"port": "http"}], "from_": [{"namespace_selector": {}}]},
        {"ports": [{"port": "metrics"}], "from_": [{"namespace_selector": {"match_labels": scraper}}]},
    ]
    if model.config.exposure != "private":
        # The load balancer applies the source ranges. Behind it, requests come from the nodes' addresses.
        ingress.append({"ports": [{"port": "https"}]})
    policy: v1.NetworkPolicySpecArgsDict = {
        **DENY_ALL,
        "pod_selector": {"match_labels": labels(model)},
        "ingress": ingress,
    }
    if model.canary:
        policy["egress"] = [
            {"ports": [{"port": "http"}], "to": [{"pod_selector": {"match_labels": labels(model.canary)}}]}
        ]
    return policy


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
