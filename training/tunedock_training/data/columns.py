"""What every format shares: the row, and finding the wanted columns among a file's names."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tunedock.errors import UserError

HEADER_SEARCH_LINES = 50

Wanted = Sequence[tuple[str, str | int]]
"""Each role, such as `text`, with its column. With none, a reader takes the first full row as the header."""


class Row(NamedTuple):
    line: int
    """The line of a text file or the row of a sheet; in Parquet and in one JSON document, the count from 1."""
    values: list[Any]
    """The cells of the columns that were asked for."""
    names: Sequence[str]
    all_values: Sequence[Any]

    @property
    def cells(self) -> dict[str, Any]:
        """Every cell, by its column's name."""
        return dict(zip(self.names, self.all_values, strict=False))


class MissingColumnError(UserError):
    """The file could be read, and lacks a column that was asked for."""


def fold(text: str) -> str:
    """The form in which texts that differ only in case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def as_list(column: Any) -> list[Any]:
    """A key that can name several columns, as a list of them."""
    return column if isinstance(column, list) else [column]


def is_numbered(wanted: Wanted) -> bool:
    """Whether columns are given by position, which means that the file has no header."""
    numbered = [isinstance(column, int) for _, column in wanted]
    if any(numbered) != all(numbered) and wanted:
        raise UserError("Give both columns as names, or both as numbers if the file has no header.")
    return any(numbered)


def header_score(cells: Iterable[str], wanted: Wanted) -> int:
    """How well a row would do as the header. A title above it names no column, and fills only one cell."""
    names = set(map(name_key, cells)) - {""}
    return len(names & {name_key(str(column)) for _, column in wanted}) * 2 + (len(names) > 1)


def distinct_names(header: Sequence[str]) -> list[str]:
    """Cells are kept by name, so a blank or repeated name gets its position."""
    first: Mapping[str, int] = {name: at for at, name in reversed(list(enumerate(header)))}
    return [name if name.strip() and first[name] == at else f"{name}_{at}" for at, name in enumerate(header)]


def find_column(place: object, names: Sequence[str], column: str | int) -> int | None:
    """The exact name comes first, then one that differs in case, spaces, hyphens or underscores."""
    for form in (str, fold, name_key):
        matches = [at for at, name in enumerate(names) if form(name) == form(str(column))]
        if len(matches) > 1:
            raise UserError(f"{place} has {len(matches)} columns named {column!r}. Rename all but one.")
        if matches:
            return matches[0]
    return None


def find_columns(place: object, names: Sequence[str], wanted: Wanted, advice: str = "") -> list[int]:
    positions = []
    for role, column in wanted:
        if (position := find_column(place, names, column)) is None:
            raise MissingColumnError(
                f"{place} has no column {column!r}; it has {', '.join(f'{name[:40]!r}' for name in names[:20])}. "
                f"Name the {role} column with {option(role)}{advice}."
            )
        positions.append(position)
    return positions


def option(key: str) -> str:
    return f"data.{key} in the recipe (--{key.replace('_', '-')} for a command that takes none)"


def list_lines(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} " + ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")


def name_key(name: str) -> str:
    return fold(name.replace("_", " ").replace("-", " "))
