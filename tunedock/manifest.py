"""What a model says about itself: inside its run folder and its archive."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tunedock.recipe import Layout, TaskName
from tunedock.schema import Name, Schema, Stored

Precision = Literal["float32", "bfloat16", "float16", "int8"]


class Probe(Schema):
    """A built-in text, and what the trained model answered."""

    text: str
    output: list[float]


class Manifest(Stored):
    name: Name
    task: TaskName
    labels: list[str] = Field(min_length=2)
    """In the order of the model's outputs."""
    positive_label: str | None
    thresholds: list[float] | None = None
    """Set for a multi-label model: the probability from which each label applies."""
    max_length: PositiveInt
    layout: Layout
    """Where `evaluate` and `predict` look for texts and labels unless told otherwise."""
    base_model: str
    base_revision: str | None
    probes: list[Probe]
    variants: list[Precision] = []
    """The precisions besides float32 that passed the release gate."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.positive_label not in (None, *self.labels):
            raise ValueError(f"positive_label {self.positive_label!r} is none of the labels")
        if self.thresholds is not None and len(self.thresholds) != len(self.labels):
            raise ValueError("there must be one threshold for each label")
        return self
