"""Where training jobs run: a namespace whose only volume is the training store, and so none of the archives."""

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.jobs.network import training_policy
from tunedock_infra.kubernetes.cluster import TrainingPlace
from tunedock_infra.kubernetes.namespace import claim_volume, restricted_namespace
from tunedock_infra.stack.config.training import TrainingConfig
from tunedock_infra.stack.site import HUB_SECRET, HUB_VARIABLE

KUBERAY_VERSION = "1.4.2"


class TrainingNamespace(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        config: TrainingConfig,
        place: TrainingPlace,
        provider: k8s.Provider,
        hub_token: pulumi.Output[str] | None,
    ) -> None:
        options = pulumi.ResourceOptions(providers=[provider])
        super().__init__("tunedock:kubernetes:TrainingNamespace", "training", None, options)
        child = pulumi.ResourceOptions(parent=self)
        namespace = restricted_namespace("training", name, self)
        claim = claim_volume(
            "training", name, namespace, place.volume_source, place.storage_class, "ReadWriteMany", self
        )
        k8s.networking.v1.NetworkPolicy(
            "jobs", metadata={"namespace": namespace}, spec=training_policy(config), opts=child
        )
        if hub_token is not None:
            k8s.core.v1.Secret(
                HUB_SECRET,
                metadata={"name": HUB_SECRET, "namespace": namespace},
                string_data={HUB_VARIABLE: hub_token},
                opts=child,
            )
        if config.ray:
            k8s.helm.v3.Release(
                "kuberay-operator",
                name="kuberay-operator",
                chart="kuberay-operator",
                version=KUBERAY_VERSION,
                repository_opts={"repo": "https://ray-project.github.io/kuberay-helm/"},
                namespace=namespace,
                # Its roles then stop at this namespace, which keeps it from the models and from other stacks.
                values={"singleNamespaceInstall": True, "image": {"tag": f"v{KUBERAY_VERSION}"}},
                opts=child,
            )
        self.site = {
            "namespace": namespace,
            "store": place.store,
            "claim": claim.metadata.name,
            "image": place.image,
            "nodes": place.nodes.model_dump(exclude_none=True),
            **config.model_dump(include={"ray", "deepspeed", "max_hours", "environment"}),
        }
        self.register_outputs({})
