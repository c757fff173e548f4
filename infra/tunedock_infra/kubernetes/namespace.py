"""What the models of a stack share: a namespace, the store's volume, the keys and a policy that denies all."""

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes import network, scaling
from tunedock_infra.kubernetes.cluster import Cluster

KEYS_ENTRY = "keys"
# Kubernetes wants a size to match claim and volume by. The store's real size is its own affair.
_NOMINAL_SIZE = {"storage": "1Gi"}


class ServingNamespace(pulumi.ComponentResource):
    def __init__(self, name: str, cluster: Cluster, keys: pulumi.Output[list[str]]) -> None:
        super().__init__(
            "tunedock:kubernetes:ServingNamespace",
            "serving",
            None,
            pulumi.ResourceOptions(providers=[cluster.provider]),
        )
        child = pulumi.ResourceOptions(parent=self)
        namespace = k8s.core.v1.Namespace(
            "serving",
            metadata={"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
            opts=child,
        )
        self.name = namespace.metadata.name
        volume = k8s.core.v1.PersistentVolume(
            "tunedock-store",
            spec={
                **cluster.volume_source,
                "access_modes": ["ReadOnlyMany"],
                "capacity": _NOMINAL_SIZE,
                "persistent_volume_reclaim_policy": "Retain",
                "storage_class_name": cluster.storage_class,
            },
            # A volume that has been bound cannot be bound again, so a new namespace needs a new one.
            opts=pulumi.ResourceOptions(parent=self, replace_on_changes=["spec", "metadata.labels"]),
            metadata={"labels": {"tunedock/namespace": name}},
        )
        claim = k8s.core.v1.PersistentVolumeClaim(
            "store",
            metadata={"namespace": self.name},
            spec={
                "access_modes": ["ReadOnlyMany"],
                "resources": {"requests": _NOMINAL_SIZE},
                "storage_class_name": cluster.storage_class,
                "volume_name": volume.metadata.name,
            },
            opts=child,
        )
        # New keys make a Secret with a new name, and so a rollout: when `up` ends, every pod has them.
        secret = k8s.core.v1.Secret(
            "api-keys",
            metadata={"namespace": self.name},
            string_data={KEYS_ENTRY: keys.apply(",".join)},
            immutable=True,
            opts=child,
        )
        k8s.networking.v1.NetworkPolicy(
            "deny--all", metadata={"namespace": self.name}, spec=network.DENY_ALL, opts=child
        )
        if cluster.prometheus:
            scaling.watch_namespace(self.name, cluster.prometheus, self)
        self.claim_name = claim.metadata.name
        self.secret_name = secret.metadata.name
        self.register_outputs({})
