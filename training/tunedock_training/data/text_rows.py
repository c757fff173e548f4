"""Rows of texts with no labels: an embedder's pairs, and a generator's texts, exchanges and conversations."""

import json
import math
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe
from tunedock_training.data.columns import fold, list_lines
from tunedock_training.data.conversations import read_messages
from tunedock_training.data.roles import Columns, columns_of, named_columns, settle_columns
from tunedock_training.data.split import hold_out
from tunedock_training.data.tables import cell_text, read_rows
from tunedock_training.data.texts import TextFile, Texts


@dataclass(frozen=True, eq=False)
class TextRows:
    path: Path
    columns: dict[str, Texts]
    """By role. A conversation is held as JSON."""
    similarities: NDArray[np.float64] | None
    lines: NDArray[np.int64]
    skipped_lines: list[int]
    all_texts: Texts
    """Of all columns, row by row."""

    @property
    def texts(self) -> Sequence[str]:
        if "messages" in self.columns:
            return ["\n".join(turn["content"] for turn in json.loads(each)) for each in self.columns["messages"]]
        return self.columns.get("prompt", self.all_texts)

    @property
    def keys(self) -> NDArray[np.uint64]:
        return next(iter(self.columns.values())).keys

    def take(self, which: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            columns={role: texts.take(which) for role, texts in self.columns.items()},
            similarities=None if self.similarities is None else self.similarities[which],
            lines=self.lines[which],
            all_texts=self.all_texts.take(which.repeat(len(self.columns))),
        )

    def records(self) -> Iterator[dict[str, Any]]:
        for at in range(len(self)):
            texts = {role: texts[at] for role, texts in self.columns.items()}
            yield texts if self.similarities is None else texts | {"similarity": float(self.similarities[at])}

    def __len__(self) -> int:
        return len(self.lines)


class TextDataset(NamedTuple):
    source: TextRows
    """The train file, before any split."""
    train: TextRows
    validation: TextRows
    layout: Layout


def load_text_dataset(recipe: Recipe) -> TextDataset:
    data = recipe.data
    given = named_columns(data.model_dump(exclude_unset=True))
    if recipe.task == "generation" and len(given) > 1 and given.get("text") == Layout().text:
        del given["text"]  # The recipe in a run's record has every key, in use or not.
    columns = settle_columns(data.train, data, recipe.task, given)
    source = read_text_rows(data.train, data, columns)
    if source.similarities is not None and np.ptp(source.similarities) == 0:
        raise UserError(f"Every pair in {data.train} has the same similarity. Add others, or remove that column.")
    if data.validation is not None:
        return TextDataset(source, source, read_text_rows(data.validation, data, columns), Layout(**columns))
    held = hold_out(source.keys, np.zeros(len(source), np.int64), data.validation_fraction, recipe.training.seed)
    return TextDataset(source, source.take(~held), source.take(held), Layout(**columns))


def read_for_model(manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> TextRows:
    layout, remembered = manifest.layout.with_overrides(overrides), columns_of(manifest.layout, manifest.task)
    given = named_columns(overrides)
    if not given and any(isinstance(column, int) for column in remembered.values()):
        given = remembered
    return read_text_rows(path, layout, settle_columns(path, layout, manifest.task, given, remembered))


def read_saved_rows(manifest: Manifest, path: Path) -> TextRows:
    """What `TextRows.records` gave."""
    return read_text_rows(path, Layout(), {role: role for role in columns_of(manifest.layout, manifest.task)})


def read_text_rows(path: Path, layout: Layout, columns: Columns) -> TextRows:
    if len({fold(str(column)) for column in columns.values()}) < len(columns):
        raise UserError(f"Two of {', '.join(columns)} name the same column of {path}. Name different ones.")
    roles = list(named_columns(columns))
    text_roles = [role for role in roles if role != "similarity"]
    file, lines, similarities, skipped = TextFile(), array("q"), array("d"), []
    for line, values, _, _ in read_rows(path, layout.with_overrides(columns), roles):
        cells = _cells(path, line, roles, values)
        if not all(cells):
            skipped.append(line)
            continue
        if "similarity" in roles:
            similarities.append(_number(path, line, cells.pop()))
        for cell in cells:
            file.append(cell)
        lines.append(line)
    if not lines:
        raise UserError(f"{path} has no row with all of: {', '.join(roles)}. Check which columns are named.")
    if skipped:
        print(f"{path}: skipped {len(skipped)} rows with an empty part ({list_lines(skipped)})", file=sys.stderr)
    texts = file.texts()
    by_role = {role: texts.take(slice(at, None, len(text_roles))) for at, role in enumerate(text_roles)}
    return TextRows(path, by_role, np.array(similarities) if similarities else None, np.array(lines), skipped, texts)


def joined_cells(path: Path, line: int, values: Sequence[Any]) -> str:
    """A prompt that is spread over several columns."""
    return "\n\n".join(filter(None, (cell_text(path, line, value) for value in values)))


def _cells(path: Path, line: int, roles: list[str], values: list[Any]) -> list[str]:
    if roles == ["messages"]:
        messages = read_messages(path, line, values[0])
        return [json.dumps(messages, ensure_ascii=False) if messages else ""]
    if roles == ["prompt", "answer"]:
        return [joined_cells(path, line, values[:-1]), cell_text(path, line, values[-1])]
    return [cell_text(path, line, value) for value in values]


def _number(path: Path, line: int, cell: str) -> float:
    try:
        number = float({"true": "1", "false": "0"}.get(cell.lower(), cell).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{path}, line {line}, has {cell[:40]!r} as a similarity. Write a number, or remove the row.")
    return number
