"""`tunedock predict`: a model's answers to the rows of a file, with no server."""

import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.tasks import get_task
from tunedock_serving.predictors import Predictor
from tunedock_training.data.columns import Row
from tunedock_training.data.roles import Columns, named_columns
from tunedock_training.data.tables import read_rows
from tunedock_training.data.writers import check_destination, write_json_lines, write_rows
from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.base import ROWS_AT_ONCE
from tunedock_training.tasks.registry import data_class, training_class


def predict_file(
    model: str, path: Path, overrides: Mapping[str, Any], out: Path | None, max_tokens: int | None
) -> None:
    check_destination(out)
    with open_predictor(model) as predictor:
        manifest = predictor.manifest
        if max_tokens is not None and (not get_task(manifest.task).generates or max_tokens < 1):
            raise UserError("--max-tokens is for a generator, and must be at least 1. Correct it, or leave it out.")
        layout = manifest.layout.with_overrides(overrides)
        given = named_columns(overrides)
        named: list[Columns] = [{role: given[role]} for role in ("messages", "prompt", "text") if role in given]
        column = named[0] if named else data_class(manifest.task).input_column(path, layout)
        rows = read_rows(path, layout.with_overrides(column), list(column))
        read = training_class(manifest.task).input_reader(predictor, path, layout, column)
        answered = _answered_rows(predictor, read, rows, {"max_tokens": max_tokens} if max_tokens else {})
        if out is None:
            write_json_lines(answered, sys.stdout)
        else:
            write_rows(answered, out)


def _answered_rows(
    predictor: Predictor, read: Callable[[Row], Any], rows: Iterator[Row], options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Every row in order, with its answer added. A row with no text gets an empty answer."""
    task = training_class(predictor.manifest.task)
    while chunk := list(islice(rows, ROWS_AT_ONCE)):
        texts = list(map(read, chunk))
        results = iter(predictor.predict([text for text in texts if text], **options))
        for row, text in zip(chunk, texts, strict=True):
            cells = row.cells
            for name, value in task.answer_cells(predictor.manifest, next(results) if text else {}).items():
                while name in cells:
                    name += "_new"
                cells[name] = value
            yield cells
