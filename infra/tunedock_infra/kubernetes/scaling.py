"""Scraping the gateways with Azure's managed Prometheus, and scaling on their load with KEDA."""

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.apiextensions import CustomResource

from tunedock_infra.kubernetes.cluster import Prometheus
from tunedock_infra.workload.model import Model

JOB = "tunedock"
_AUTHENTICATION = "prometheus"


def watch_namespace(namespace: pulumi.Input[str], prometheus: Prometheus, parent: pulumi.Resource) -> None:
    options = pulumi.ResourceOptions(parent=parent)
    relabelings = [
        {"action": "replace", "targetLabel": "job", "replacement": JOB},
        {
            "action": "replace",
            "targetLabel": "model",
            "sourceLabels": ["__meta_kubernetes_pod_label_app_kubernetes_io_instance"],
        },
    ]
    CustomResource(
        "gateways",
        api_version="azmonitoring.coreos.com/v1",
        kind="PodMonitor",
        metadata=k8s.meta.v1.ObjectMetaArgs(namespace=namespace),
        spec={
            "selector": {"matchLabels": {"app.kubernetes.io/name": "tunedock"}},
            "podMetricsEndpoints": [{"port": "metrics", "interval": "30s", "relabelings": relabelings}],
            # Azure drops a whole scrape if one series is past these.
            "labelLimit": 63,
            "labelNameLengthLimit": 511,
            "labelValueLengthLimit": 1023,
        },
        opts=options,
    )
    CustomResource(
        _AUTHENTICATION,
        api_version="keda.sh/v1alpha1",
        kind="TriggerAuthentication",
        metadata=k8s.meta.v1.ObjectMetaArgs(name=_AUTHENTICATION, namespace=namespace),
        spec={"podIdentity": {"provider": "azure-workload", "identityId": prometheus.client_id}},
        opts=options,
    )


def load_query(model: Model) -> str:
    """The mean number of requests in flight, by Little's law. A gauge would miss bursts between scrapes."""
    return f'sum(rate(tunedock_request_seconds_sum{{job="{JOB}",model="{model.workload}"}}[2m]))'


def autoscale(model: Model, namespace: pulumi.Input[str], prometheus: Prometheus, opts: pulumi.ResourceOptions) -> None:
    trigger = {
        "serverAddress": prometheus.query_url,
        "query": load_query(model),
        "threshold": f"{model.config.target_in_flight:g}",
    }
    CustomResource(
        model.workload,
        api_version="keda.sh/v1alpha1",
        kind="ScaledObject",
        metadata=k8s.meta.v1.ObjectMetaArgs(name=model.workload, namespace=namespace),
        spec={
            "scaleTargetRef": {"name": model.workload},
            "minReplicaCount": model.config.replicas,
            "maxReplicaCount": model.config.max_replicas,
            "triggers": [{"type": "prometheus", "metadata": trigger, "authenticationRef": {"name": _AUTHENTICATION}}],
        },
        opts=opts,
    )
