"""What a target hands to the Kubernetes half."""

from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as k8s


@dataclass(frozen=True)
class Cluster:
    provider: k8s.Provider
    image: pulumi.Input[str]
    store: pulumi.Input[str]
    """The store's address, for uploads."""
    volume_source: k8s.core.v1.PersistentVolumeSpecArgsDict
    """The same store, as nodes mount it."""
    kubectl: pulumi.Input[str]
    """The start of a shell command that runs kubectl on this cluster."""
