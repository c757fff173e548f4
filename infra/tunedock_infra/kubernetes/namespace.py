"""What the models of a stack share: a namespace, the store's volume, the keys and a policy that denies all."""

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.kubernetes import network, scaling
from tunedock_infra.kubernetes.cluster import Cluster

KEYS_ENTRY = "keys"
# Kubernetes matches a claim to a volume by size, and does not enforce it.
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
        self.name = restricted_namespace("serving", name, self)
        claim = claim_volume(
            "store", name, self.name, cluster.volume_source, cluster.storage_class, "ReadOnlyMany", self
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


def restricted_namespace(resource_name: str, name: str, parent: pulumi.Resource) -> pulumi.Output[str]:
    metadata: k8s.meta.v1.ObjectMetaArgsDict = {
        "name": name,
        "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
    }
    return k8s.core.v1.Namespace(
        resource_name, metadata=metadata, opts=pulumi.ResourceOptions(parent=parent)
    ).metadata.name


def claim_volume(
    name: str,
    namespace_name: str,
    namespace: pulumi.Output[str],
    source: k8s.core.v1.PersistentVolumeSpecArgsDict,
    storage_class: pulumi.Input[str],
    access: str,
    parent: pulumi.Resource,
) -> k8s.core.v1.PersistentVolumeClaim:
    """`namespace_name` is known before `namespace` exists."""
    volume = k8s.core.v1.PersistentVolume(
        f"tunedock-{name}",
        metadata={"labels": {"tunedock/namespace": namespace_name}},
        spec={
            **source,
            "access_modes": [access],
            "capacity": _NOMINAL_SIZE,
            "persistent_volume_reclaim_policy": "Retain",
            "storage_class_name": storage_class,
        },
        # A volume that has been bound cannot be bound again, so a new namespace needs a new one.
        opts=pulumi.ResourceOptions(parent=parent, replace_on_changes=["spec", "metadata.labels"]),
    )
    return k8s.core.v1.PersistentVolumeClaim(
        name,
        metadata={"namespace": namespace},
        spec={
            "access_modes": [access],
            "resources": {"requests": _NOMINAL_SIZE},
            "storage_class_name": storage_class,
            "volume_name": volume.metadata.name,
        },
        opts=pulumi.ResourceOptions(parent=parent),
    )
