"""`tunedock evaluate` and `tunedock predict`: a model and a file, with no server."""

import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, cast

from tunedock.errors import UserError
from tunedock_serving.predictors import Generator, Predictor
from tunedock_training.data.columns import Row
from tunedock_training.data.conversations import Messages
from tunedock_training.data.exchanges import Exchanges
from tunedock_training.data.roles import input_column, named_columns
from tunedock_training.data.survey import survey
from tunedock_training.data.tables import joined_cells, read_rows
from tunedock_training.data.writers import check_destination, write_json_lines, write_rows
from tunedock_training.models import open_model
from tunedock_training.tasks.base import ROWS_AT_ONCE
from tunedock_training.tasks.chats import ToolPlaces
from tunedock_training.tasks.registry import TASKS


def evaluate_file(model: str, path: Path, overrides: Mapping[str, Any]) -> dict[str, float]:
    with open_model(model) as predictor:
        task = TASKS[predictor.manifest.task]
        rows = task.read(predictor.manifest, path, overrides)
        if not (scores := task.score(predictor, rows)[0]):
            raise UserError(f"{path} has only one column of texts, and scores need pairs. Name the other with --pair.")
        return {"rows": len(rows), **scores}


def predict_file(
    model: str, path: Path, overrides: Mapping[str, Any], out: Path | None, max_tokens: int | None
) -> None:
    check_destination(out)
    with open_model(model) as predictor:
        manifest = predictor.manifest
        if max_tokens is not None and (manifest.task != "generation" or max_tokens < 1):
            raise UserError("--max-tokens is for a generator, and must be at least 1. Correct it, or leave it out.")
        layout = manifest.layout.with_overrides(overrides)
        column = input_column(path, layout, manifest.task, named_columns(overrides))
        rows = read_rows(path, layout.with_overrides(column), list(column))
        exchanges = None
        if manifest.generation and manifest.generation.chat:
            asked = {"messages" if role == "messages" else "prompt": name for role, name in column.items()}
            exchanges = Exchanges.of_questions(path, asked, survey(path, layout, column))

        def read(row: Row) -> Any:
            return (
                _question(predictor, exchanges, row)
                if exchanges and exchanges.is_chat
                else joined_cells(path, row.line, row.values)
            )

        answered = _answered_rows(predictor, read, rows, {"max_tokens": max_tokens} if max_tokens else {})
        if out is None:
            write_json_lines(answered, sys.stdout)
        else:
            write_rows(answered, out)


def _question(generator: Predictor, exchanges: Exchanges, row: Row) -> Messages:
    """In the form that training gave it."""
    messages = exchanges.question(row)
    return messages and ToolPlaces(cast(Generator, generator).template).fitted(messages)


def _answered_rows(
    predictor: Predictor, read: Callable[[Row], Any], rows: Iterator[Row], options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Every row in order, with its answer added. A row with no text gets an empty answer."""
    task = TASKS[predictor.manifest.task]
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
