"""Which columns hold an embedder's or a generator's rows, where the user has not named them all."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.recipe import COLUMN_KEYS, Layout
from tunedock_training.data.columns import HEADER_SEARCH_LINES, find_column, option
from tunedock_training.data.tables import read_rows

Columns = dict[str, Any]
"""By role, which is a key of `Layout`."""

_PAIRS = (
    *(("text", "pair"), ("sentence1", "sentence2"), ("text1", "text2"), ("question1", "question2")),
    *(("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("query", "document")),
    *(("query", "answer"), ("question", "answer")),
)
_EXCHANGES = (
    *(("prompt", "answer"), ("prompt", "completion"), ("prompt", "response"), ("question", "answer")),
    *((["instruction", "input"], "output"), (["instruction", "context"], "response")),
    *(("instruction", "output"), ("instruction", "response"), ("input", "output")),
)
_KNOWN: dict[str, list[Columns]] = {
    "embedding": [{"text": text, "pair": pair} for text, pair in _PAIRS],
    "generation": [
        *({"messages": name} for name in ("messages", "conversations", "conversation")),
        *({"prompt": prompt, "answer": answer} for prompt, answer in _EXCHANGES),
    ],
}
_OPTIONAL = {"similarity": ("similarity", "score", "similarity_score", "relatedness_score"), "negative": ("negative",)}
_ADVICE = {
    "embedding": f"Name the two columns of texts with {option('text')} and data.pair.",
    "generation": f"Name a column of plain texts with {option('text')}, or else data.prompt and data.answer, or "
    "data.messages.",
}


def named_columns(values: Mapping[str, Any]) -> Columns:
    return {role: values[role] for role in COLUMN_KEYS if role != "label" and values.get(role) is not None}


def columns_of(layout: Layout, task: str) -> Columns:
    """Of a layout that has been settled."""
    columns = named_columns(layout.model_dump())
    return {role: name for role, name in columns.items() if role != "text" or task == "embedding" or len(columns) == 1}


def settle_columns(path: Path, layout: Layout, task: str, given: Columns, remembered: Columns | None = None) -> Columns:
    """`remembered` are those that a model was trained on. With them, a file of bare texts will do too."""
    shapes = [*([remembered] if remembered else []), *_KNOWN[task]]
    if remembered or task == "generation":
        shapes += [{"text": name} for name in (layout.text, "text")]
    needed = given.keys() - _OPTIONAL.keys()
    shapes = [shape | given for shape in shapes if needed <= shape.keys()]
    if not shapes:
        raise UserError(f"The columns {', '.join(given)} cannot all be named at once. {_ADVICE[task]}")
    complete = any(shape.keys() - _OPTIONAL.keys() == needed for shape in shapes)
    if complete and any(isinstance(name, int) for name in given.values()):
        return given
    cells = _first_cells(path, layout, given)
    # If the user named every column, the reader says best which one is missing.
    found = next((shape for shape in shapes if _has(path, cells, list(shape.values()))), given if complete else None)
    if found is None and not cells:
        raise UserError(f"{path} has no rows below its first line. Add rows to it.")
    if found is None:
        names = ", ".join(f"{name[:40]!r}" for name in islice(cells, 20))
        raise UserError(f"Cannot tell which columns of {path} to use; it has {names}. {_ADVICE[task]}")
    if "pair" in found:
        for role, usual in _OPTIONAL.items():
            found = next(({role: name} for name in usual if _has(path, cells, [name])), {}) | found
        _refuse_unnamed_scores(path, cells, found)
    return found


def input_column(path: Path, layout: Layout, task: str, given: Columns) -> Columns:
    """For `predict`: the column of texts or of prompts."""
    if chosen := {role: given[role] for role in ("text", "prompt") if role in given}:
        return dict([chosen.popitem()])
    if task == "classification" or isinstance(layout.text, int):
        return {"text": layout.text}
    if isinstance(layout.prompt, int):
        return {"prompt": layout.prompt}
    cells = _first_cells(path, layout, {})
    choices = [("prompt", layout.prompt), ("text", layout.text), ("text", "text"), ("text", "prompt")]
    return next(({role: name} for role, name in choices if name and _has(path, cells, [name])), {"text": layout.text})


def _first_cells(path: Path, layout: Layout, given: Columns) -> dict[str, Any]:
    # What the reader has to say is said once the columns are settled.
    with contextlib.redirect_stderr(io.StringIO()):
        rows = islice(read_rows(path, layout.with_overrides(given), list(given)), HEADER_SEARCH_LINES)
        return {name: value for row in rows for name, value in row.cells.items()}


def _has(path: Path, cells: Mapping[str, Any], columns: Sequence[Any]) -> bool:
    names = [name for column in columns for name in (column if isinstance(column, list) else [column])]
    return all(find_column(path, list(cells), name) is not None for name in names)


def _refuse_unnamed_scores(path: Path, cells: Mapping[str, Any], found: Columns) -> None:
    """Training would pull together the pairs that such a column marks as unlike."""
    at = find_column(path, list(cells), "label")
    if "similarity" not in found and at is not None and str(list(cells.values())[at]).replace(".", "").isdecimal():
        raise UserError(
            f"{path} has a column of numbers, 'label'. If higher means closer, name it with {option('similarity')}. "
            "Otherwise keep only the pairs that belong together, and remove the column."
        )
