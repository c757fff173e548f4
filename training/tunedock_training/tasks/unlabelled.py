"""What embedding and generation share: their rows."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tunedock.manifest import Manifest
from tunedock.recipe import Recipe
from tunedock_training.data.text_rows import TextRows, load_text_dataset, read_for_model, read_saved_rows
from tunedock_training.tasks.base import Task, not_learnt


class UnlabelledTask(Task[TextRows]):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        _, self.train, validation, self.layout, self.left_out = load_text_dataset(recipe)
        self.validation = not_learnt(validation, self.train)
        self.folds = [(self.train, self.validation)]

    def saved_rows(self) -> Iterator[dict[str, Any]]:
        return self.validation.records()

    @classmethod
    def read_saved(cls, manifest: Manifest, path: Path) -> TextRows:
        return read_saved_rows(manifest, path)

    @classmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> TextRows:
        return read_for_model(manifest, path, overrides)
