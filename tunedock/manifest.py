"""What a model says about itself: inside its run folder and its archive."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from tunedock.recipe import Layout, TaskName
from tunedock.schema import Name, Schema, Stored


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
    max_length: PositiveInt
    layout: Layout
    """Where `evaluate` and `predict` look for texts and labels unless told otherwise."""
    base_model: str
    base_revision: str | None
    probes: list[Probe]

    @model_validator(mode="after")
    def _check_positive_label(self) -> Self:
        if self.positive_label not in (None, *self.labels):
            raise ValueError(f"positive_label {self.positive_label!r} is none of the labels")
        return self
