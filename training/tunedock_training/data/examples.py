"""Labelled texts: the rows that a classifier learns from and is scored on."""

import sys
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import as_list, fold, list_lines, option
from tunedock_training.data.labels import Cell, Seen, interpret, natural_order
from tunedock_training.data.survey import Column, note_row, texts_left_out
from tunedock_training.data.tables import MISSING, cell_text, joined_cells, read_rows
from tunedock_training.data.texts import TextFile, Texts

_MOST_DIFFERENT_CELLS = 200_000
_SURVEYED_ROWS = 5000


class Example(NamedTuple):
    text: str
    labels: tuple[str, ...]
    """Exactly one, unless the file is multi-label or the row is out of scope."""


@dataclass(frozen=True, eq=False)
class LabelledRows(Sequence[Example]):
    """Examples by column, at a few dozen bytes of memory each."""

    texts: Texts
    lines: NDArray[np.int64]
    combinations: list[tuple[str, ...]]
    """The different sets of labels."""
    combination: NDArray[np.int64]
    """Which of those each row has."""

    @property
    def keys(self) -> NDArray[np.uint64]:
        return self.texts.keys

    @property
    def unlabelled(self) -> NDArray[np.bool_]:
        return np.array([not labels for labels in self.combinations])[self.combination]

    def has_label(self, label: str) -> NDArray[np.bool_]:
        return np.array([label in labels for labels in self.combinations])[self.combination]

    def take(self, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return replace(self, texts=self.texts.take(which), lines=self.lines[which], combination=self.combination[which])

    def label_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for labels, rows in zip(self.combinations, np.bincount(self.combination).tolist(), strict=False):
            counts.update(dict.fromkeys(labels, rows))
        return {label: counts[label] for label in sorted(+counts, key=natural_order)}

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[Example]:
        return map(Example, self.texts, map(self.combinations.__getitem__, self.combination), strict=True)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Example | Self:
        if isinstance(index, slice):
            return self.take(index)
        return Example(self.texts[index], self.combinations[self.combination[index]])


@dataclass(frozen=True)
class Examples:
    path: Path
    rows: LabelledRows
    skipped_lines: list[int]
    """Rows with no text or no label."""
    multi_label: bool
    columns: list[str]
    left_out: list[str]
    """The columns of text that are not used."""


def read_examples(path: Path, layout: Layout, known_labels: Sequence[str] | None = None) -> Examples:
    """Each label is spelt as in `known_labels`, or without those, as the file most often spells it."""
    if fold(str(layout.label)) in map(fold, map(str, texts := as_list(layout.text))):
        raise UserError(f"The text and label columns are both {layout.label!r}. Name two different columns.")
    file, lines, cell_numbers, skipped = TextFile(), array("q"), array("q"), []
    cells: dict[Cell, int] = {}
    several_columns = isinstance(layout.label, list)
    columns: dict[str, Column] = {}
    for row in read_rows(path, layout, ("text", "label")):
        line, values = row.line, row.values
        if len(lines) < _SURVEYED_ROWS:
            note_row(columns, row)
        text = joined_cells(path, line, values[: len(texts)])
        label: Any = values[len(texts) :] if several_columns else values[-1]
        if isinstance(label, dict) and "choices" in label:
            label = label["choices"]  # Label Studio's.
        if not text or label is None or label == MISSING:
            skipped.append(line)
            continue
        if isinstance(label, list):
            cell: Cell = tuple(cell_text(path, line, item) for item in label)
        else:
            cell = cell_text(path, line, label)
        file.append(text)
        lines.append(line)
        cell_numbers.append(cells.setdefault(cell, len(cells)))
        if len(cells) > _MOST_DIFFERENT_CELLS:
            raise looks_like_an_id(path, layout, f"over {_MOST_DIFFERENT_CELLS}", len(lines))

    numbers = np.array(cell_numbers, dtype=np.int64)
    _, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    seen = {cell: Seen(int(counts[number]), lines[firsts[number]]) for cell, number in cells.items()}
    meanings, multi_label = interpret(path, seen, layout, known_labels)
    combinations = {each: at for at, each in enumerate(dict.fromkeys(each for each in meanings if each is not None))}
    combination = np.array([-1 if each is None else combinations[each] for each in meanings], dtype=np.int64)[numbers]
    rows = LabelledRows(file.texts(), np.array(lines, dtype=np.int64), list(combinations), combination)
    skipped = sorted(skipped + rows.lines[combination < 0].tolist())
    rows = rows.take(combination >= 0)
    if not rows:
        raise UserError(f"{path} has no row with both a text and a label. Check which columns are named.")
    if skipped:
        print(f"{path}: skipped {len(skipped)} rows with no text or no label ({list_lines(skipped)})", file=sys.stderr)
    if isinstance(layout.label, int) and known_labels is None and not multi_label:
        _refuse_header_as_row(path, rows)
    left_out = texts_left_out(columns, [layout.text, layout.label, layout.ignore or []])
    return Examples(path, rows, skipped, multi_label, list(columns), left_out)


def looks_like_an_id(path: Path, layout: Layout, values: object, rows: int) -> UserError:
    return UserError(
        f"The column {layout.label!r} of {path} has {values} different values in {rows} rows, so it looks like an id "
        f"or a text. Name the column of labels with {option('label')}. If a cell lists several, set data.multi_label."
    )


def _refuse_header_as_row(path: Path, rows: LabelledRows) -> None:
    counts, first = rows.label_counts(), "".join(rows[0].labels)
    if counts.pop(first, 0) == 1 and len(counts) > 1 and min(counts.values()) > 1:
        raise UserError(
            f"Only the first row of {path} has the label {first[:60]!r}, so it looks like a header. "
            "Give the columns by name, or if it is a real row, move it further down."
        )
