"""What the cells of a label column mean, and when two labels are one."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import fold, option

Cell = str | tuple[str, ...]
"""A label cell as the file has it: text, or a list."""

_YES, _NO = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n", ""}
_GAPS = {
    "\\n",
    "nan",
    "null",
    "(null)",
    "[null]",
    "<null>",
    "<na>",
    "#n/a",
    "#div/0!",
    "#name?",
    "#ref!",
    "#value!",
    "#num!",
}
# Among words these may be labels, such as North America.
_GAPS_AMONG_NUMBERS = {"na", "n/a", "none"}
_POSITIVE_NAMES = {"positive", "pos", "true", "yes", "1"}


class Seen(NamedTuple):
    """How often a cell occurs, and where first."""

    rows: int
    line: int


def label_key(label: str) -> str:
    key = fold(_spell(unicodedata.normalize("NFKC", label)))
    # Labels that a person or a language model typed sometimes end in a full stop.
    return key.removesuffix(".") if key[-2:-1].isalnum() else key


def list_labels(labels: Iterable[str]) -> str:
    names = [repr(label[:40]) for label in labels]
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def natural_order(label: str) -> tuple[bool, int, str]:
    number = re.fullmatch(r"-?\d{1,18}", label)
    return number is None, int(label) if number else 0, label.casefold()


def find_positive_label(labels: Sequence[str], named: str | None) -> str | None:
    """Of two labels, the one named or the one that reads as positive. Order never decides."""
    if named is None:
        matches = [label for label in labels if label_key(label) in _POSITIVE_NAMES]
        # Beside 2, as in a rating, 1 is the lower grade.
        is_scale = all(label.isdecimal() for label in labels) and "0" not in labels
        return matches[0] if len(labels) == 2 and len(matches) == 1 and not is_scale else None
    matches = [label for label in labels if label_key(label) == label_key(named)]
    if len(labels) != 2 or not matches:
        raise UserError(
            f"The positive label {named!r} must be one of exactly two labels, and the labels are "
            f"{list_labels(labels)}. Correct it or leave it out."
        )
    return matches[0]


def interpret(
    path: Path, cells: Mapping[Cell, Seen], layout: Layout, known: Sequence[str] | None
) -> tuple[list[tuple[str, ...] | None], bool]:
    """Each cell's labels, or None if its rows have to be skipped, and whether the file is multi-label.

    A label is spelt as in `known`, or without those, as the file most often spells it. One that is out of scope is
    left out, so its rows have no label.
    """
    multi = _holds_several(cells, layout, known) if layout.multi_label is None else layout.multi_label
    parts = [_labels_in(f"{path}, line {seen.line},", cell, layout, multi) for cell, seen in cells.items()]
    written = parts
    parts = _without_gaps(parts, [*(known or []), *(layout.label_names or {}), *(layout.out_of_scope or [])])
    counts: Counter[str] = Counter()
    for labels, seen in zip(parts, cells.values(), strict=True):
        counts.update(dict.fromkeys(labels, seen.rows))
    given = layout.label_names or {}
    spellings = known or list(given.values()) or sorted(counts, key=lambda label: (counts[label], label))
    names = {label_key(label): label for label in spellings}
    names |= {label_key(label): names[label_key(name)] for label, name in given.items() if label_key(name) in names}
    outside = set(map(label_key, layout.out_of_scope or []))
    outside |= {label_key(label) for label, name in given.items() if label_key(name) in outside}

    def name(label: str, line: int) -> str:
        if (key := label_key(label)) in names:
            return names[key]
        place = f"{path}, line {line}, has the label {label[:60]!r}"
        if not known:
            raise UserError(f"{place}, which data.label_names does not name. Add it there, or correct that row.")
        raise UserError(
            f"{place}, which the model does not have. Its labels are {list_labels(known)}. "
            f"Correct or remove that row, or say what it stands for with {option('label_names')}. If such rows fit "
            f"no label, name it with {option('out_of_scope')}."
        )

    return [
        tuple(sorted({name(label, seen.line) for label in labels if label_key(label) not in outside}))
        if labels or (multi and not before)
        else None
        for labels, before, seen in zip(parts, written, cells.values(), strict=True)
    ], multi


def _spell(label: str) -> str:
    """Spreadsheets and data frames write the label 1 as 1.0 or 1E+00."""
    return re.sub(r"^(-?\d+)(?:[.,]0{1,2}|(?:\.0+)?[eE]\+?0+)$", r"\1", " ".join(label.split()))


def _without_gaps(parts: list[list[str]], meant: Sequence[str]) -> list[list[str]]:
    """Leaves out what databases, data frames and spreadsheets write for a missing value, unless it is `meant`."""
    gaps = _GAPS | _GAPS_AMONG_NUMBERS
    others = {label for labels in parts for label in labels if label_key(label) not in gaps}
    if len(others) < 2 or not all(re.fullmatch(r"-?\d+([.,]\d+)?", label) for label in others):
        gaps = _GAPS
    gaps = gaps - set(map(label_key, meant))
    return [[label for label in labels if label_key(label) not in gaps] for labels in parts]


def _labels_in(place: str, cell: Cell, layout: Layout, multi: bool) -> list[str]:
    if isinstance(layout.label, list):
        marks = dict(zip(layout.label, map(label_key, cell), strict=True))
        if odd := [name for name, mark in marks.items() if mark not in _YES | _NO]:
            raise UserError(f"{place} has {marks[odd[0]][:40]!r} in the column {odd[0]!r}. Write 1 or 0 there.")
        labels = [name for name, mark in marks.items() if mark in _YES]
    else:
        listed = multi or isinstance(cell, tuple) or _is_list_of_one(cell)
        labels = _separate(cell, layout) if listed else [_spell(str(cell))] * bool(cell)
    if len(set(labels)) > 1 and not multi:
        raise UserError(f"{place} has several labels, and one is expected. Keep one, or set {option('multi_label')}.")
    return labels


def _separate(cell: Cell, layout: Layout) -> list[str]:
    if isinstance(cell, str):
        pattern = re.escape(layout.label_separator) if layout.label_separator else r"[,;|]|(?<=\w)#(?=\w)"
        items = _written_list(cell)
        cell = tuple(re.split(pattern, cell.removeprefix("[").removesuffix("]"))) if items is None else items
    return [label for label in map(_spell, cell) if label]


def _written_list(cell: str) -> tuple[str, ...] | None:
    """A list as pandas writes it into a CSV: ['a', 'b'] from Python, and ['a' 'b'] or [2 7] from NumPy.

    Label Studio writes {"choices": ["a", "b"]}.
    """
    if cell.startswith("{"):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return tuple(map(str, json.loads(cell)["choices"]))
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return tuple(map(str, ast.literal_eval(re.sub(r"(?<=['\d])\s+(?=['\d])", ",", cell))))
    return None


def _is_list_of_one(cell: str) -> bool:
    return (items := _written_list(cell)) is not None and len(items) <= 1


def _holds_several(cells: Mapping[Cell, Seen], layout: Layout, known: Sequence[str] | None) -> bool:
    """A comma can be part of a label's name. It separates labels if the parts also occur by themselves."""
    if isinstance(layout.label, list) or layout.label_separator:
        return True
    if lists := [cell for cell in cells if isinstance(cell, tuple) or _written_list(cell) is not None]:
        return any(len(set(_separate(cell, layout))) > 1 for cell in lists)
    if all(re.fullmatch(r"\d+(,5)?|", str(cell)) for cell in cells):
        return False  # Ratings in halves, with a decimal comma.
    alone = {label_key(str(label)) for label in known or cells}
    proof = 0
    for cell, seen in cells.items():
        parts = _separate(_spell(str(cell)), layout)
        if len(parts) > 1 and not (known and label_key(str(cell)) in alone):
            proof += seen.rows if sum(label_key(part) in alone for part in parts) > 1 else -seen.rows
    return proof > 0
