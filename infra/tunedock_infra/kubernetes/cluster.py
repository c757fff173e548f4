"""A cluster as its target describes it: the provider, the store's volume, and where each model's pods go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
import pulumi_kubernetes as k8s

from tunedock_infra.stack.site import Nodes
from tunedock_infra.workload.model import Model

GPU = "nvidia.com/gpu"


@dataclass(frozen=True)
class Placement:
    """What a model's pods run, and where."""

    image: pulumi.Input[str]
    node_labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[str] = ()
    """The keys of the `NoSchedule` taints on those nodes."""
    needs: Sequence[pulumi.Resource] = ()
    """The resources that the Deployment depends on."""


@dataclass(frozen=True)
class LoadBalancer:
    annotations: Mapping[str, pulumi.Input[str]]
    hostname: pulumi.Input[str] | None = None
    """A DNS name that the annotations give it."""


@dataclass(frozen=True)
class Prometheus:
    query_url: pulumi.Input[str]
    client_id: pulumi.Input[str]
    """The identity that KEDA reads it with."""


@dataclass(frozen=True)
class TrainingPlace:
    store: pulumi.Input[str]
    """The training store's address."""
    volume_source: k8s.core.v1.PersistentVolumeSpecArgsDict
    image: pulumi.Input[str]
    nodes: Nodes
    storage_class: pulumi.Input[str] = ""


@dataclass(frozen=True)
class Cluster:
    provider: k8s.Provider
    store: pulumi.Input[str]
    """The store's address, for uploads."""
    volume_source: k8s.core.v1.PersistentVolumeSpecArgsDict
    """The same store, as nodes mount it."""
    placements: Mapping[str, Placement]
    """By workload."""
    load_balancers: Mapping[str, LoadBalancer]
    """By model, for those that are not private."""
    metrics_namespace: str
    kubectl_options: Sequence[str] = ()
    kubeconfig: pulumi.Output[str] | None = None
    """For a cluster that the stack made, and that the user's own kubeconfig therefore lacks."""
    storage_class: pulumi.Input[str] = ""
    prometheus: Prometheus | None = None
    training: TrainingPlace | None = None


def tolerations(taints: Sequence[str]) -> list[k8s.core.v1.TolerationArgsDict]:
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taints]


def labels(model: Model) -> dict[str, str]:
    """The selector labels of one Deployment's pods."""
    return {"app.kubernetes.io/name": "tunedock", "app.kubernetes.io/instance": model.workload}
