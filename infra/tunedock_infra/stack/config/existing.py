"""The settings under `kubernetes`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tunedock.schema import Name, Schema
from tunedock_infra.stack.config.fields import Text, matching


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
    metrics_namespace: Name = "monitoring"
    """The namespace whose pods may read the metrics port."""
    internal_annotations: dict[str, str] = Field(default_factory=dict)
    """What makes a load balancer internal on this cluster, for `exposure: internal`."""
