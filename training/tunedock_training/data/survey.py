"""What kind of thing each column of a file holds, so that none that bears on the answer is left out in silence."""

import contextlib
import io
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from tunedock.recipe import Layout
from tunedock_training.data.columns import Row, as_list, name_key
from tunedock_training.data.conversations import holds_messages
from tunedock_training.data.tables import MISSING, read_rows

_MOST_VALUES, _LONGEST_VALUE = 50, 80
_TWO_WORDS = re.compile(r"[^\W\d_]{2}\W*\s\W*[^\W\d_]|[\u0e00-\u0e7f\u3040-\u9fff]{5}")


@dataclass
class Column:
    values: set[str] = field(default_factory=set)
    """The starts of its first different cells, without the empty ones."""
    nested: bool = False
    """Whether some cell is a list or an object."""

    @property
    def marks(self) -> set[str]:
        return {value.lower().removesuffix(".0") for value in self.values}

    def is_text(self) -> bool:
        """A few short values that come again and again are categories."""
        wordy = sum(bool(_TWO_WORDS.search(value)) for value in self.values)
        words = sum(len(value.split()) for value in self.values)
        return not self.nested and 2 * wordy > len(self.values) and (wordy > 8 or words > 3 * wordy)


def survey(path: Path, layout: Layout, given: Mapping[str, Any], most_rows: int | None = None) -> dict[str, Column]:
    """`given` are the columns that are known, by role. Those in `layout.ignore` are not among the results."""
    columns: dict[str, Column] = {}
    # What the reader has to say is said once the columns are settled.
    with contextlib.redirect_stderr(io.StringIO()):
        for row in islice(read_rows(path, layout.with_overrides(given), list(given)), most_rows):
            note_row(columns, row)
    return unused(columns, layout.ignore or [])


def note_row(columns: dict[str, Column], row: Row) -> None:
    for name, value in zip(row.names, row.all_values, strict=False):
        column = columns.get(name) or columns.setdefault(name, Column())
        if len(column.values) < _MOST_VALUES and is_filled(value):
            column.values.add(str(value).strip()[:_LONGEST_VALUE])
            column.nested |= isinstance(value, list | dict) or holds_messages(value)


def is_filled(cell: Any) -> bool:
    return cell is not None and str(cell).strip() not in ("", "[]", "{}", MISSING, "nan")


def unused(columns: Mapping[str, Column], used: Iterable[Any]) -> dict[str, Column]:
    """`used` holds names, positions and lists of names."""
    keys = {name_key(str(name)) for each in used for name in as_list(each)}
    return {name: column for name, column in columns.items() if name_key(name) not in keys}


def texts_left_out(columns: Mapping[str, Column], used: Collection[Any]) -> list[str]:
    return [name for name, column in unused(columns, used).items() if column.is_text()]


def left_out_advice(names: Collection[str]) -> str:
    if list(names) == ["rejected"]:
        return "The column 'rejected' is not used: only the chosen answers are learnt."
    return (
        f"Columns of text that are not used: {', '.join(f'{name[:40]!r}' for name in names)}. To learn from one, list "
        "it in data.text or data.prompt, which join columns. Otherwise name it in data.ignore."
    )
