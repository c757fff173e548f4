"""For tasks whose rows are columns of texts, perhaps with a number, and have no labels."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock_training.data import repeats
from tunedock_training.data.roles import Columns, RowShapes, columns_of, input_column
from tunedock_training.data.text_rows import TextRows, load_text_dataset, read_for_model, read_saved_rows
from tunedock_training.data.texts import Texts
from tunedock_training.tasks.data import TaskData, shortened


class TextData(TaskData[TextRows]):
    shapes: ClassVar[RowShapes]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.source, self.train, self.validation, self.layout, self.left_out = load_text_dataset(recipe, self.shapes)
        self.folds, self.columns = [(self.train, self.validation)], columns_of(self.layout)

    def summary(self) -> dict[str, Any]:
        rows = self.source
        first, scored = next(rows.records()), rows.similarities
        return {
            "columns": self.columns,
            "first_row": {
                role: shortened(json.loads(value) if role == "messages" else value) for role, value in first.items()
            },
            "similarities": None if scored is None else {"lowest": float(scored.min()), "highest": float(scored.max())},
            "skipped_lines": rows.skipped_lines,
            "duplicates": repeats.duplicates(rows),
        }

    def measured_texts(self) -> Sequence[Texts]:
        return [self.source.all_texts]

    def fingerprint(self) -> dict[str, Any]:
        return {"columns": self.layout.model_dump(exclude_none=True)}

    def records(self, rows: TextRows) -> Iterator[dict[str, Any]]:
        return rows.records()

    @classmethod
    def read_records(cls, manifest: Manifest, path: Path) -> TextRows:
        return read_saved_rows(path, cls.shapes)

    @classmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> TextRows:
        return read_for_model(manifest, path, cls.shapes, overrides)

    @classmethod
    def input_column(cls, path: Path, layout: Layout) -> Columns:
        return input_column(path, layout, ())
