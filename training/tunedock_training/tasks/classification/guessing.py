"""Which columns of an unknown file hold the texts and the labels. Only `init` guesses, and it says what it chose."""

import contextlib
import io
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import Row, fold
from tunedock_training.data.labels import label_key
from tunedock_training.data.tables import read_rows

_SAMPLE_ROWS = 2000
_TEXT_NAMES = {"text", "review", "sentence", "comment", "message", "body", "content", "tweet", "utterance"}
_LABEL_NAMES = {"label", "labels", "class", "target", "category", "sentiment", "intent", "topic", "tag", "tags"}
_LABEL_NAMES |= {"choice", "choices", "cats"}
# What labelling tools and databases record about a row.
_BOOKKEEPING = {"id", "annotator", "annotators", "user", "worker", "reviewer", "time", "at", "by", "split", "file"}


@dataclass(frozen=True)
class Profile:
    """A sample of one column."""

    name: str | int
    cells: list[str]
    """Those that are not empty."""
    filled: float

    @property
    def distinct(self) -> int:
        return len(set(self.cells))

    @property
    def words(self) -> list[str]:
        return re.findall(r"[^\W_]+", fold(str(self.name)))

    def hint(self, names: set[str]) -> int:
        """2 for one of these names, and 1 for a name that ends in one."""
        words = self.words
        return bool(words and words[-1] in names) * (1 + (len(words) == 1))

    def could_be_labels(self) -> bool:
        return self.filled > 0.5 and 2 <= self.distinct <= max(2, len(self.cells) / 2)

    def is_yes_or_no(self) -> bool:
        return self.could_be_labels() and set(map(label_key, set(self.cells))) <= {"0", "1", "true", "false"}


def profile_columns(path: Path, layout: Layout, *, numbered: bool | None) -> list[Profile]:
    """`numbered` says whether the file lacks a header, if that is known."""
    # What the reader has to say is said once the columns are settled.
    with contextlib.redirect_stderr(io.StringIO()):
        if numbered is not False:
            try:
                rows = _sample(read_rows(path, layout.with_overrides({"text": 0, "label": 1}), ("text", "label")))
            except UserError:
                if numbered:
                    raise
            else:
                if numbered or _starts_with_data(rows):
                    return _profiles(rows, numbered=True)
        return _profiles(_sample(read_rows(path, layout, ())), numbered=False)


def guess_text(profiles: list[Profile]) -> Profile | None:
    """A column named like a text, or else the one with the most letters in cells that differ."""

    def rank(profile: Profile) -> tuple[int, int]:
        letters = sum(character.isalpha() or character == " " for cell in set(profile.cells) for character in cell)
        return profile.hint(_TEXT_NAMES) == 2 and profile.filled > 0.5, letters

    return max(profiles, key=rank, default=None)


def guess_label(profiles: list[Profile]) -> list[Profile]:
    """One column of few values, or several of ones and zeros. Empty if none will do."""
    profiles = [each for each in profiles if not each.hint(_BOOKKEEPING) or _LABEL_NAMES & set(each.words)]
    named = [each for each in profiles if each.hint(_LABEL_NAMES) and each.filled > 0.5 and each.distinct > 1]
    if named:
        return [max(named, key=lambda each: (each.hint(_LABEL_NAMES), -each.distinct))]
    marks = [each for each in profiles if each.is_yes_or_no() and isinstance(each.name, str)]
    if len(marks) > 2:
        return marks
    return sorted(filter(Profile.could_be_labels, profiles), key=lambda each: (-each.filled, each.distinct))[:1]


def _sample(rows: Iterator[Row]) -> list[Row]:
    """The first row, then rows from all over the file, which may be sorted by label."""
    sample, generator = [], random.Random(0)
    for count, row in enumerate(rows, 1):
        if count <= _SAMPLE_ROWS:
            sample.append(row)
        elif 0 < (slot := generator.randrange(count)) < _SAMPLE_ROWS:
            sample[slot] = row
    return sample


def _starts_with_data(rows: list[Row]) -> bool:
    """A header's cells are not found again further down, as a label is."""
    if not rows or {fold(str(cell)) for cell in rows[0].all_values} & (_TEXT_NAMES | _LABEL_NAMES):
        return False
    rest = _profiles([row for row in rows if row.all_values != rows[0].all_values], numbered=True)
    return any(str(cell).strip() in column.cells for cell, column in zip(rows[0].all_values, rest, strict=False))


def _profiles(rows: list[Row], *, numbered: bool) -> list[Profile]:
    columns: dict[str, list[str]] = {}
    for row in rows:
        for name, value in row.cells.items():
            cell = "" if value is None else str(value).strip()[:500]
            columns.setdefault(name, []).extend([cell] if cell else [])
    return [
        Profile(at if numbered else name, cells, len(cells) / len(rows))
        for at, (name, cells) in enumerate(columns.items())
    ]
