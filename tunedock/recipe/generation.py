"""The recipe's `generation` section: what a generator does when its caller does not say."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, PositiveInt

from tunedock.schema import Schema


class Sampling(Schema):
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """A generator's default. Unset, 0 if it is trained on answers, and otherwise 1 on OpenAI's routes."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Likewise. Unset, 1."""
    top_k: PositiveInt | None = None
    """Likewise. Unset, there is no limit."""


class GenerationDefaults(Sampling):
    # Pydantic has a method named `schema`.
    model_config = ConfigDict(serialize_by_alias=True)

    schema_file: Annotated[Path | None, Field(alias="schema")] = None
    """A file with a JSON Schema, relative to the recipe. The training answers [have to fit
    it](generators.md#a-schema-in-the-recipe), and so do the model's."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(**self.model_dump(include=set(Sampling.model_fields)))
