"""The half of a task that reads its files. It needs no torch, so that `init` and `check` are quick."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock_training.data.roles import Columns
from tunedock_training.data.rows import Rows
from tunedock_training.data.texts import Texts
from tunedock_training.data.yaml_values import inline_yaml

NOT_ENGLISH = "For many languages, since the texts do not look like English."
_SHOWN = 200

MakeRecipe = Callable[[Mapping[str, Any]], Recipe]
"""From the keys of a recipe's `data`."""


class TaskData[R: Rows](ABC):
    """An instance holds a recipe's rows. The class methods read files for a model that is trained."""

    source: R
    """The train file, before any split."""
    train: R
    """What the finished model learns from."""
    validation: R
    """What its scores come from."""
    folds: Sequence[tuple[R, R]]
    """For each fit that is validated, its rows and those held out of it."""
    refits = False
    """Whether the folds only give scores, and a last fit learns from the held-out rows too."""
    layout: Layout
    """What the model remembers of how to read files."""
    columns: Columns
    """Those that are used, by role."""
    left_out: Sequence[str]
    """The file's columns of text that are not used."""
    labels: Sequence[str] = ()
    length_limits: ClassVar[Mapping[str, str]] = {}
    """Files of a base model that limit its length for this task, each with its key."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @classmethod
    def draft(cls, path: Path, given: Mapping[str, Any], make_recipe: MakeRecipe) -> tuple[Self, list[str]]:
        """For `init`: the file as it was recognised, and the recipe's lines after `data.train`."""
        data = cls(make_recipe(given))
        return data, [f"  {key}: {inline_yaml(value)}" for key, value in (data.columns | dict(given)).items()]

    @abstractmethod
    def suggest_base_model(self, *, english: bool) -> tuple[str, str]:
        """For `init`: a hub id, and why."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """For `check`: what was read."""

    def advice(self, summary: Mapping[str, Any]) -> list[str]:
        """For `check`."""
        return []

    @abstractmethod
    def measured_texts(self) -> Sequence[Texts]:
        """The columns of `source` that together have to fit in the model's window."""

    @property
    def has_long_texts(self) -> bool:
        """Whether rows are documents and not messages, where that changes how long a small file is trained."""
        return False

    @property
    def truncates(self) -> bool:
        """Whether what does not fit is lost."""
        return True

    def fingerprint(self) -> dict[str, Any]:
        """What decides the result and is not in the recipe."""
        return {}

    @abstractmethod
    def records(self, rows: R) -> Iterator[dict[str, Any]]:
        """As `read_records` takes them."""

    @classmethod
    @abstractmethod
    def read_records(cls, manifest: Manifest, path: Path) -> R: ...

    @classmethod
    @abstractmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> R: ...

    @classmethod
    def input_column(cls, path: Path, layout: Layout) -> Columns:
        """For `predict`, where the user names none."""
        return {"text": layout.text}


def shortened(value: Any) -> Any:
    """Each part that columns were joined from stays in view."""
    if isinstance(value, list):
        return [shortened(each) for each in value]
    if isinstance(value, dict):
        return {key: shortened(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    parts = value.split("\n\n")
    return "\n\n".join(part[:_SHOWN] for part in (parts if len(parts) < 6 else [*parts[:3], "…", *parts[-2:]]))
