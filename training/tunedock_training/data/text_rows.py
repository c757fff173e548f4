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
from tunedock_training.data.columns import Row, as_list, fold, list_lines, name_key
from tunedock_training.data.conversations import up_to_last_answer
from tunedock_training.data.exchanges import Exchanges
from tunedock_training.data.roles import ALIKE, Columns, RowShapes, columns_of, named_columns, settle_columns
from tunedock_training.data.split import hold_out
from tunedock_training.data.survey import Column, survey, texts_left_out
from tunedock_training.data.tables import indented_text, joined_cells, read_rows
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
    left_out: list[str]
    """The columns of text that are not used."""


def load_text_dataset(recipe: Recipe, kind: RowShapes) -> TextDataset:
    data = recipe.data
    given = named_columns(data.model_dump(exclude_unset=True))
    if kind.dialogue and len(given) > 1 and given.get("text") == Layout().text:
        del given["text"]  # The recipe in a run's record has every key, in use or not.
    columns, found = settle_columns(data.train, data, kind, given)
    source = read_text_rows(data.train, data, kind, columns, found)
    if source.similarities is not None and np.ptp(source.similarities) == 0:
        raise UserError(f"Every pair in {data.train} has the same similarity. Add others, or remove that column.")
    if data.validation is None:
        held = hold_out(source.keys, np.zeros(len(source), np.int64), data.validation_fraction, recipe.training.seed)
        train, validation = source.take(~held), source.take(held)
    else:
        own = survey(data.validation, data, columns)
        train, validation = source, read_text_rows(data.validation, data, kind, columns, own)
    used = [
        *columns.values(),
        *(Exchanges.of(data.train, columns, found).parts.values() if kind.dialogue else []),
    ]
    rejected = [name for name in found if fold(name) == "rejected"]
    left_out = list(dict.fromkeys([*texts_left_out(found, used), *rejected]))
    return TextDataset(source, train, validation, Layout(**columns, ignore=data.ignore), left_out)


def read_for_model(manifest: Manifest, path: Path, kind: RowShapes, overrides: Mapping[str, Any]) -> TextRows:
    layout, remembered = manifest.layout.with_overrides(overrides), columns_of(manifest.layout)
    given = named_columns(overrides)
    if not given and any(isinstance(column, int) for column in remembered.values()):
        given = remembered
    return read_text_rows(path, layout, kind, *settle_columns(path, layout, kind, given, remembered))


def read_saved_rows(path: Path, kind: RowShapes) -> TextRows:
    """What `TextRows.records` gave."""
    return read_text_rows(path, Layout(), kind, {role: role for role in survey(path, Layout(), {}, 1)}, {})


def read_text_rows(
    path: Path, layout: Layout, kind: RowShapes, columns: Columns, found: Mapping[str, Column]
) -> TextRows:
    """`found` are all of the file's columns."""
    if len({fold(str(column)) for column in columns.values()}) < len(columns):
        raise UserError(f"Two of {', '.join(columns)} name the same column of {path}. Name different ones.")
    columns = named_columns(columns)
    exchanges = Exchanges.of(path, columns, found) if kind.dialogue else None
    roles = ["messages"] if exchanges and exchanges.is_chat else [role for role in columns if role != "similarity"]
    file, lines, similarities, skipped, bad = TextFile(), array("q"), array("d"), list[int](), list[int]()
    for row in read_rows(path, layout.with_overrides(columns), list(columns)):
        if exchanges and exchanges.is_bad(row):
            bad.append(row.line)
        elif not all(cells := _cells(path, row, columns, exchanges)) or ("similarity" in columns and cells[-1] == "-"):
            skipped.append(row.line)
        else:
            if "similarity" in columns:
                similarities.append(_number(path, row.line, cells.pop()))
            for cell in cells:
                file.append(cell)
            lines.append(row.line)
    for each, cause in ((bad, "whose answer is marked as bad"), (skipped, "with an empty part, or no answer to learn")):
        if each:
            print(f"{path}: skipped {len(each)} rows {cause} ({list_lines(each)})", file=sys.stderr)
    if not lines:
        raise UserError(f"{path} has no row with all of: {', '.join(columns)}. Check which columns are named.")
    texts = file.texts()
    by_role = {role: texts.take(slice(at, None, len(roles))) for at, role in enumerate(roles)}
    numbers = np.array(similarities) if similarities else None
    return TextRows(path, by_role, numbers, np.array(lines), sorted(skipped + bad), texts)


def _cells(path: Path, row: Row, columns: Columns, exchanges: Exchanges | None) -> list[str]:
    if exchanges and exchanges.is_chat:
        messages = up_to_last_answer(exchanges.messages(row))
        return [json.dumps(messages, ensure_ascii=False, default=str) if messages else ""]
    values, cells = iter(row.values), []
    for role, column in columns.items():
        own = [next(values) for _ in as_list(column)]
        is_written = exchanges and role != "prompt" and len(own) == 1
        cells.append(indented_text(path, row.line, own[0]) if is_written else joined_cells(path, row.line, own))
    return cells


def _number(path: Path, line: int, cell: str) -> float:
    try:
        number = float(ALIKE.get(name_key(cell), cell.replace(",", ".")))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{path}, line {line}, has {cell[:40]!r} as a similarity. Write a number, or remove the row.")
    return number
