"""The settings under `kubernetes`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from tunedock.schema import Name, Schema
from tunedock_infra.stack.config.fields import Text, matching


class GpuNodes(Schema):
    """The cluster's GPU nodes, as `nvidia-smi` shows them."""

    gpus: PositiveInt = 1
    """On each node."""
    gpu_memory_gib: PositiveFloat
    bfloat16: bool
    """False for a T4 and anything older."""
    driver: PositiveInt
    """The major version of NVIDIA's driver."""


class KubernetesTarget(Schema):
    context: Text
    """The kubeconfig context. It is required, so that a stack never lands on whichever cluster is current."""
    kubeconfig: Text | None = None
    """The kubeconfig's path. Unset, `KUBECONFIG` or `~/.kube/config`."""
    image: Text
    """An image built from `serving/Dockerfile` that the nodes have or can pull."""
    store: Path
    """The folder that archives are copied to."""
    store_on_nodes: Annotated[str, matching("/.*", "an absolute path")] | None = None
    """Where every node sees that folder. Unset, at the same path."""
    gpu_nodes: GpuNodes | None = None
    """Lets a preview check models against the GPUs. Unset, only their pods can tell."""
    metrics_namespace: Name = "monitoring"
    """The namespace whose pods may read the metrics port."""
    internal_annotations: dict[str, str] = Field(default_factory=dict)
    """What makes a load balancer internal on this cluster, for `exposure: internal`."""
