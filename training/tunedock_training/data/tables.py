"""CSV and JSON Lines as a stream of rows. No row is ever dropped or merged without a word."""

import csv
import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from tunedock.errors import UserError
from tunedock.recipe import Layout

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_BINARY_FORMATS = {b"PK\x03\x04": "a workbook or zip file", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "Parquet"}

csv.field_size_limit(2**24)


class Row(NamedTuple):
    line: int
    values: list[Any]
    """The cells of the columns that were asked for."""
    cells: dict[str, Any]
    """Every cell, by its column's name."""


def fold(text: str) -> str:
    """The form in which texts that differ only in case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def read_rows(path: Path, layout: Layout, roles: Sequence[str]) -> Iterator[Row]:
    """The rows of a file. `roles` are the keys of `layout`, such as `text`, whose columns it has to have."""
    wanted = {role: getattr(layout, role) for role in roles}
    if not path.is_file():
        raise UserError(f"There is no file at {path}. Check the path; in a recipe, it starts from the recipe's folder.")
    with path.open("rb") as raw:
        start = raw.read(4)
    if start in _BINARY_FORMATS:
        raise UserError(f"{path} is {_BINARY_FORMATS[start]}. Export it as CSV or JSON Lines.")
    encoding = layout.encoding or json.detect_encoding(start)
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding. Give a Python codec name, such as cp1252.") from None
    try:
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            with path.open(encoding=encoding) as file:
                yield from _json_rows(path, file, wanted)
        else:
            with path.open(encoding=encoding, newline="") as file:
                yield from _csv_rows(path, file, wanted, layout.delimiter)
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding with {_option('encoding')}; "
            "Excel in Western Europe and the Americas writes cp1252."
        ) from None


def _json_rows(path: Path, file: TextIO, wanted: Mapping[str, str | int]) -> Iterator[Row]:
    for line, content in enumerate(file, 1):
        if not (content := content.strip().lstrip("\ufeff")):
            continue
        try:
            cells = json.loads(content)
        except (ValueError, RecursionError):
            cells = None
        if not isinstance(cells, dict):
            raise UserError(f"{path}, line {line}, is not a JSON object. JSON Lines has one whole object on each line.")
        names, values = list(cells), list(cells.values())
        positions = _positions(f"{path}, line {line},", names, wanted)
        yield Row(line, [values[position] for position in positions], cells)


def _csv_rows(path: Path, file: TextIO, wanted: Mapping[str, str | int], delimiter: str | None) -> Iterator[Row]:
    sample = [line.lstrip("\ufeff") for line in islice(file, _HEADER_SEARCH_LINES)]
    if not "".join(sample).strip():
        raise UserError(f"{path} is empty. Add rows to it.")
    numbered = [isinstance(column, int) for column in wanted.values()]
    if any(numbered) != all(numbered):
        raise UserError("Give both columns as names, or both as numbers if the file has no header.")
    if all(numbered):
        delimiter, header = _measure_rows(path, sample, delimiter or _DELIMITERS)
        skipped = 0
    else:
        delimiter, header, skipped = _find_header(sample, delimiter or _DELIMITERS, wanted)
    positions = _positions(str(path), header, {role: str(column) for role, column in wanted.items()})
    # Cells are kept by name, so a blank or repeated name gets its position.
    names = [name if name.strip() and header.index(name) == at else f"{name}_{at}" for at, name in enumerate(header)]

    file.seek(0)
    lines = (line.lstrip("\ufeff") for line in islice(file, skipped, None))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            # Files that were joined end to end repeat their header.
            if "".join(cells).strip() and not (skipped and cells == header):
                if len(cells) <= max(positions) or "".join(cells[len(header) :]).strip():
                    raise UserError(
                        f"{path}, line {line}, has {len(cells)} cells where {len(header)} are expected. Put double "
                        f"quotes around any text that holds {delimiter!r} or a line break, or remove the line."
                    )
                if delimiter == "\t" and any(_holds_rows(cell, len(header)) for cell in cells):
                    raise UserError(
                        f"{path}, line {line}, seems to swallow the rows after it: a double quote opens a text there "
                        'and closes lines later. Put double quotes around the whole text, and double those inside ("").'
                    )
                yield Row(line, [cells[position] for position in positions], dict(zip(names, cells, strict=False)))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}, has a stray double quote ({error}). "
            'Put double quotes around the whole text, and write each one inside it twice ("").'
        ) from None


def _holds_rows(cell: str, width: int) -> bool:
    """Many tab-separated files never quote, so their texts may start with a quotation mark that means nothing."""
    lines = cell.splitlines()
    return len(lines) > 1 and width > 1 and sum(line.count("\t") for line in lines) == (len(lines) - 1) * (width - 1)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(sample: list[str], delimiters: str, wanted: Mapping[str, str | int]) -> tuple[str, list[str], int]:
    """The delimiter, the header and its line: the first line that names the most of the wanted columns."""
    names = {fold(str(column)) for column in wanted.values()}
    candidates = [
        (delimiter, _cells(content, delimiter), line)
        for line, content in enumerate(sample, 1)
        if content.strip()
        for delimiter in delimiters
    ]
    return max(candidates, key=lambda each: (len(names & set(map(fold, each[1]))), -each[2], len(each[1])))


def _measure_rows(path: Path, sample: list[str], delimiters: str) -> tuple[str, list[str]]:
    """For a file with no header: the one delimiter that gives rows of equal width, and numbers for its columns."""
    fitting = {}
    for delimiter in delimiters:
        rows = [row for row in csv.reader(sample, delimiter=delimiter, skipinitialspace=True) if "".join(row).strip()]
        # The sample may end in the middle of its last row.
        widths = [len(row) for row in rows[:-1] or rows]
        if widths and (len(delimiters) == 1 or len(set(widths)) == 1):
            fitting[delimiter] = widths[0]
    several = {delimiter: width for delimiter, width in fitting.items() if width > 1}
    if len(several) > 1 or not fitting:
        raise UserError(f"Cannot tell what separates the columns of {path}. Name it with {_option('delimiter')}.")
    delimiter, width = next(iter((several or fitting).items()))
    return delimiter, [str(position) for position in range(width)]


def _positions(place: str, names: list[str], wanted: Mapping[str, str | int]) -> list[int]:
    positions = []
    for role, column in wanted.items():
        matches = [at for at, name in enumerate(names) if name == column] or [
            at for at, name in enumerate(names) if fold(name) == fold(str(column))
        ]
        if len(matches) > 1:
            raise UserError(f"{place} has {len(matches)} columns named {column!r}. Rename all but one.")
        if not matches:
            raise UserError(
                f"{place} has no column {column!r}; it has {', '.join(f'{name[:40]!r}' for name in names[:20])}. "
                f"Name the {role} column with {_option(role)}, or give its number from 0 if there is no header. "
                f"If the columns are not split rightly, set {_option('delimiter')}."
            )
        positions += matches
    return positions


def _option(key: str) -> str:
    return f"data.{key} in the recipe (--{key} for a command that takes none)"
