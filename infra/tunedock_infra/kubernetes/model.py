"""One served model: its archive in the store, its Deployment and its Service."""

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes.cluster import Cluster
from tunedock_infra.kubernetes.namespace import ServingNamespace
from tunedock_infra.kubernetes.pod import pod_spec
from tunedock_infra.resources import Archive
from tunedock_infra.settings import Model


class ServedModel(pulumi.ComponentResource):
    def __init__(self, model: Model, cluster: Cluster, namespace: ServingNamespace) -> None:
        super().__init__(
            "tunedock:kubernetes:ServedModel", model.name, None, pulumi.ResourceOptions(providers=[cluster.provider])
        )
        archive = Archive(model, cluster.store, pulumi.ResourceOptions(parent=self))
        labels = {"app.kubernetes.io/name": "tunedock", "app.kubernetes.io/instance": model.name}
        timeout = model.config.rollout_timeout_seconds
        deployment = k8s.apps.v1.Deployment(
            model.name,
            metadata={
                "name": model.name,
                "namespace": namespace.name,
                "labels": labels,
                "annotations": {"pulumi.com/timeoutSeconds": str(timeout)},
            },
            spec={
                "replicas": model.config.replicas,
                "selector": {"match_labels": labels},
                # An old pod goes only when a new one answers, so a model that cannot start costs no capacity.
                "strategy": {"type": "RollingUpdate", "rolling_update": {"max_unavailable": 0, "max_surge": "25%"}},
                "progress_deadline_seconds": timeout,
                "template": {"metadata": {"labels": labels}, "spec": pod_spec(model, cluster.image, namespace)},
            },
            opts=pulumi.ResourceOptions(parent=self, depends_on=[archive]),
        )
        service = k8s.core.v1.Service(
            model.name,
            metadata={"name": model.name, "namespace": namespace.name, "labels": labels},
            spec={"selector": labels, "ports": [{"name": "http", "port": 80, "target_port": "http"}]},
            opts=pulumi.ResourceOptions(parent=self, depends_on=[deployment]),
        )
        self.url = pulumi.Output.format("http://{0}.{1}.svc/predictions/{0}", service.metadata.name, namespace.name)
        self.register_outputs({"url": self.url})
