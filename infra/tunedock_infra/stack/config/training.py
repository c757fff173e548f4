"""The settings under `training`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat

from tunedock.schema import Schema
from tunedock_infra.stack.config.fields import Range, Text, matching

KUBERNETES_ONLY = ("store", "store_on_nodes", "node_labels", "gpus", "cpu", "memory_gib")
"""On Azure, these follow from the training pool."""


class TrainingConfig(Schema):
    image: Text | None = None
    """An image built from `training/Dockerfile`. Unset on Azure, the stack builds it."""
    ray: bool = False
    """Installs the KubeRay operator, for `strategy: ray`."""
    deepspeed: bool = False
    """Whether the image has DeepSpeed, for `zero2` and `zero3`."""
    max_hours: Annotated[float, Field(ge=0.01, le=10_000)] = 48
    """A job is stopped after this long, and keeps its checkpoints."""
    environment: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")], str] = Field(default_factory=dict)
    """Variables for each job, such as `HF_ENDPOINT`. They are not secret."""
    egress_ranges: list[Range] = Field(default_factory=list)
    """What jobs may reach besides public HTTPS, such as a mirror of the hub."""
    store: Path | None = None
    """The folder for jobs' data and runs."""
    store_on_nodes: Annotated[str, matching("/.*", "an absolute path")] | None = None
    """Where every node sees that folder. Unset, at the same path."""
    node_labels: dict[str, str] = Field(default_factory=dict)
    """The labels of the nodes that may train."""
    gpus: NonNegativeInt = 0
    """The GPUs of each such node."""
    cpu: Annotated[float, Field(ge=0.01)] = 2
    """The cores that a job reserves if it takes all of a node's GPUs, or there are none."""
    memory_gib: PositiveFloat = 8
    """Its memory, likewise."""

    @property
    def extras(self) -> str:
        """Those that the image needs."""
        return "train" + ",deepspeed" * self.deepspeed + ",ray" * self.ray
