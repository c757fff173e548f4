"""Labelled texts: reading them, and the rules for when two labels are one."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_serving.protocol import clean_text
from tunedock_training.data.tables import Row, fold, read_rows


class Example(NamedTuple):
    text: str
    label: str


@dataclass(frozen=True)
class Examples:
    path: Path
    rows: list[Example]
    skipped_lines: list[int]
    """Rows with no text or no label."""

    def label_counts(self) -> dict[str, int]:
        counts = Counter(row.label for row in self.rows)
        return {label: counts[label] for label in sorted(counts, key=_natural_order)}


def read_examples(path: Path, layout: Layout, known_labels: Sequence[str] | None = None) -> Examples:
    """Each label is spelt as in `known_labels`, or without those, as the file most often spells it."""
    if fold(str(layout.text)) == fold(str(layout.label)):
        raise UserError(f"The text and label columns are both {layout.text!r}. Name two different columns.")
    rows, skipped = [], []
    first_lines: dict[str, int] = {}
    for row in read_rows(path, layout, ("text", "label")):
        text, label = cell_text(path, row, 0), _spell(cell_text(path, row, 1))
        if text and label:
            rows.append(Example(text, label))
            first_lines.setdefault(label, row.line)
        else:
            skipped.append(row.line)
    if not rows:
        raise UserError(f"{path} has no row with both a text and a label. Check which columns are named.")
    if skipped:
        lines = ", ".join(map(str, skipped[:10])) + (", ..." if len(skipped) > 10 else "")
        print(f"{path}: skipped {len(skipped)} rows with no text or no label (lines {lines})", file=sys.stderr)

    counts = Counter(row.label for row in rows)
    if isinstance(layout.label, int) and known_labels is None:
        _refuse_header_as_row(path, counts)
    spellings = known_labels or sorted(counts, key=lambda label: (counts[label], label))
    names = {label_key(label): label for label in spellings}
    renamed = {}
    for label, line in first_lines.items():
        if label_key(label) not in names:
            raise UserError(
                f"{path}, line {line}, has the label {label[:60]!r}, which the model does not have. "
                f"Its labels are {list_labels(names.values())}. Correct or remove that row."
            )
        renamed[label] = names[label_key(label)]
    return Examples(path, [Example(text, renamed[label]) for text, label in rows], skipped)


def cell_text(path: Path, row: Row, position: int) -> str:
    """A cell as text. JSON numbers and booleans are written as they were in the file."""
    value = row.values[position]
    if isinstance(value, list | dict):
        raise UserError(f"{path}, line {row.line}, has a list or an object where one value is expected. Flatten it.")
    try:
        return clean_text("" if value is None else value if isinstance(value, str) else json.dumps(value))
    except UnicodeEncodeError:
        raise UserError(f"{path}, line {row.line}, holds half of a surrogate pair. Remove it.") from None


def label_key(label: str) -> str:
    return fold(_spell(label))


def list_labels(labels: Iterable[str]) -> str:
    names = [repr(label[:40]) for label in labels]
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def _spell(label: str) -> str:
    """Spreadsheets and data frames write the label 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(label.split()))


def _natural_order(label: str) -> tuple[bool, int, str]:
    number = re.fullmatch(r"-?\d{1,18}", label)
    return number is None, int(label) if number else 0, label.casefold()


def _refuse_header_as_row(path: Path, counts: Counter[str]) -> None:
    (first, first_count), *rest = counts.items()
    if first_count == 1 and len(rest) > 1 and all(count > 1 for _, count in rest):
        raise UserError(
            f"Only the first row of {path} has the label {first[:60]!r}, so it looks like a header. "
            "Give the columns by name, or if it is a real row, move it further down."
        )
