"""A stack's settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from tunedock.runtime import Batching
from tunedock.schema import Name, Schema

Text = Annotated[str, Field(min_length=1)]


class ModelConfig(Batching):
    release: Path
    """The release file, relative to `Pulumi.yaml`."""
    replicas: Annotated[int, Field(ge=1, le=1000)] = 1
    """The number of pods."""
    cpu: Annotated[float, Field(ge=0.01)] | None = None
    """Cores reserved for each pod, and shared out as its workers' threads. Unset, one for each worker."""
    memory_gib: PositiveFloat | None = None
    """Each pod's memory. Unset, it follows from the archive's size and the number of workers."""
    gpu: bool = False
    """Gives each pod one `nvidia.com/gpu`."""
    rollout_timeout_seconds: Annotated[int, Field(ge=30)] = 600
    """How long `pulumi up` waits for new pods to answer before it fails."""


class KubernetesTarget(Schema):
    context: Text
    """The kubeconfig context. It is required, so that a stack never lands on whichever cluster is current."""
    kubeconfig: Text | None = None
    """The kubeconfig's path. Unset, `KUBECONFIG` or `~/.kube/config`."""
    image: Text
    """An image built from `serving/Dockerfile` that the nodes have or can pull."""
    store: Path
    """The folder that archives are copied to."""
    store_on_nodes: Annotated[str, Field(pattern="^/")] | None = None
    """Where every node sees that folder. Unset, at the same path."""


class StackConfig(Schema):
    target: Literal["kubernetes"]
    """Where the models run."""
    kubernetes: KubernetesTarget
    namespace: Name | None = None
    """The Kubernetes namespace that the stack creates. Unset, `tunedock-` and the stack's name."""
    models: dict[Name, ModelConfig] = Field(default_factory=dict)
    """The models to serve, each under the name that it gets in URLs."""
