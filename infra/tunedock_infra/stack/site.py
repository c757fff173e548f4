"""The stack's `training` output, which is all that the command line knows of where jobs run."""

from tunedock.schema import Schema

JOB_LABEL = "tunedock/job"
HUB_SECRET, HUB_VARIABLE = "hub-token", "HF_TOKEN"


class Nodes(Schema):
    labels: dict[str, str]
    taints: list[str]
    gpus: int
    cores: float
    memory_gib: float
    """With `gpus` and `cores`, what jobs can have of one node."""
    most: int | None = None
    """How many nodes there can be, if that is known."""


class Site(Schema):
    namespace: str
    store: str
    claim: str
    image: str
    nodes: Nodes
    ray: bool
    deepspeed: bool
    max_hours: float
    environment: dict[str, str]
