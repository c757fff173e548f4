"""Network policies. Nothing is allowed but what a pod's own policy names."""

from pulumi_kubernetes.networking import v1

from tunedock_infra.kubernetes.cluster import labels
from tunedock_infra.workload.model import Model

DENY_ALL: v1.NetworkPolicySpecArgsDict = {"pod_selector": {}, "policy_types": ["Ingress", "Egress"]}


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
