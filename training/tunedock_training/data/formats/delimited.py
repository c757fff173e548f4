"""CSV, TSV and other delimited text."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple, TextIO

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import (
    HEADER_SEARCH_LINES,
    Row,
    Wanted,
    distinct_names,
    find_columns,
    header_score,
    is_numbered,
    option,
)
from tunedock_training.data.formats.quoting import Quoting, find_quoting, swallows_rows
from tunedock_training.data.sources import Source

_USUAL = "\t,;|"
_UNUSUAL = "@^~¦§\x1f:"
_TITLE_LINES = 5
_REQUOTE = 'Put double quotes around the whole text, and write each one inside it twice ("").'

csv.field_size_limit(2**24)
_split = Quoting().split


class _Shape(NamedTuple):
    delimiter: str
    header: list[str]
    """In a file with none, the columns' numbers."""
    lines_above: int
    """The lines before the first row."""


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    try:
        yield from _rows(source, layout, wanted)
    except csv.Error as error:
        raise UserError(f"{source} is not delimited text ({error}). Check the file, and its line endings.") from None


def _rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    with source.open_text(layout.encoding) as file:
        sample = list(islice(_lines(file, 0), HEADER_SEARCH_LINES))
        if not "".join(sample).strip():
            raise UserError(f"{source} is empty. Add rows to it.")
        if numbered := is_numbered(wanted):
            shape = _measure(source, sample, layout.delimiter, 1 + max(int(column) for _, column in wanted))
        else:
            shape = _find_header(sample, layout.delimiter, wanted)
        advice = f", or its number from 0 if there is no header. If they are split wrongly, set {option('delimiter')}"
        positions = find_columns(source, shape.header, wanted, advice)
        names, needed = distinct_names(shape.header), max(positions, default=0) + 1
        named = max((at + 1 for at, name in enumerate(shape.header) if name.strip()), default=0)
        for line, cells in _records(source, file, shape):
            # Files that were joined end to end repeat their header.
            if not numbered and named > 1 and cells == shape.header:
                continue
            if len(cells) != named:
                if len(cells) < needed or "".join(cells[len(names) :]).strip():
                    raise UserError(
                        f"{source}, line {line}, has {len(cells)} cells where {len(names)} are expected. Put double "
                        f"quotes around any text that holds {shape.delimiter!r} or a line break, or remove the line."
                    )
                if needed == named and "".join(cells[named:]).strip():
                    raise UserError(
                        f"{source}, line {line}, has a cell in a column with no name, so a text may have spilt over. "
                        f"Put double quotes around that text, or give the column a name."
                    )
            yield Row(line, [cells[position] for position in positions], names, cells)


def _lines(file: TextIO, skip: int) -> Iterator[str]:
    file.seek(0)
    return (line.lstrip("\ufeff") for line in islice(file, skip, None))


def _records(source: Source, file: TextIO, shape: _Shape) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, and the line on which it starts."""
    delimiter, width = shape.delimiter, len(shape.header)
    padded = f"{delimiter} " in next(_lines(file, max(shape.lines_above - 1, 0)))
    quoting = find_quoting(lambda: _lines(file, shape.lines_above), delimiter, width, padded=padded)
    reader = quoting.split(_lines(file, shape.lines_above), delimiter, strict=True)
    line = shape.lines_above + 1
    try:
        for cells in reader:
            following = shape.lines_above + reader.line_num + 1
            if following > line + 1 and swallows_rows(cells, delimiter, width):
                raise UserError(
                    f"{source}, line {line}, seems to swallow the rows after it: a double quote opens a text there "
                    f"and closes lines later. {_REQUOTE}"
                )
            if "".join(cells).strip():
                yield line, cells
            line = following
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}, has a stray double quote or too long a cell ({error}). {_REQUOTE}"
        ) from None


def _header(line: str, delimiter: str) -> list[str]:
    return [re.sub(r"^'(.*)'$", r"\1", name) for name in next(_split([line], delimiter))]


def _find_header(sample: list[str], delimiter: str | None, wanted: Wanted) -> _Shape:
    """The first line that names the most of the wanted columns."""
    delimiters = delimiter or (_USUAL + _UNUSUAL if len(wanted) > 1 else _USUAL)

    def merit(shape: _Shape) -> tuple[int, int, int]:
        # An unusual delimiter has to be proved by the names, or any address in a text would be one.
        proved = header_score(shape.header, wanted)
        if not wanted:
            # With no names to go by, a text with a semicolon in a file of one column would pass for the header.
            below = [len(cells) > 1 for cells in _split(sample[shape.lines_above :], shape.delimiter) if cells]
            proved *= 2 * sum(below) > len(below)
        trusted = delimiter or shape.delimiter in _USUAL or proved > 3
        return proved if trusted else -1, -shape.lines_above, len(shape.header)

    best = []
    for line, content in enumerate(sample, 1):
        if content.strip() and not content.lower().startswith("sep="):
            best.append(max((_Shape(each, _header(content, each), line) for each in delimiters), key=merit))
            if merit(best[-1])[0] >= max(1, 2 * len(wanted)):
                break
    return max(best, key=merit, default=_Shape(",", sample[:1], 1))


def _measure(source: Source, sample: list[str], delimiter: str | None, needed: int) -> _Shape:
    """For a file with no header: the one delimiter that gives rows of equal width."""
    groups = [delimiter] if delimiter else ["\t", ",;|", _UNUSUAL] if needed > 1 else ["\t", ",;|"]
    for group in groups:
        fitting = [shape for each in group if (shape := _even_shape(sample, each, titled=needed > 1))]
        if len(fitting) == 1:
            if above := fitting[0].lines_above:
                source.note(f"the rows start at line {above + 1}; what is above is taken for a title")
            return fitting[0]
        if fitting:
            break
    else:
        if delimiter:
            first = next((row for row in _split(sample, delimiter) if "".join(row).strip()), [])
            return _numbered(delimiter, len(first), 0)
        if needed == 1 and not any("\t" in line for line in sample):
            return _numbered("\t", 1, 0)
    raise UserError(f"Cannot tell what separates the columns of {source}. Name it with {option('delimiter')}.")


def _even_shape(sample: list[str], delimiter: str, *, titled: bool) -> _Shape | None:
    """The shape, if this delimiter gives every row the same two or more cells, below any title."""

    def is_title(line: str) -> bool:
        # With an odd quote, the line is the start of a text.
        return sum(bool(cell.strip()) for cell in next(_split([line], delimiter), [])) < 2 and line.count('"') % 2 == 0

    titles = list(takewhile(is_title, sample)) if titled else []
    above = len(titles) if "".join(titles).strip() and len(titles) <= _TITLE_LINES else 0
    for quoting in (Quoting(), Quoting(None), Quoting(backslashes=True), Quoting("'", backslashes=True)):
        widths = [len(row) for row in quoting.split(sample[above:], delimiter) if "".join(row).strip()]
        # The sample may end in the middle of its last row.
        whole = widths[:-1] if len(sample) == HEADER_SEARCH_LINES and len(widths) > 1 else widths
        if len(set(whole)) == 1 and whole[0] > 1:
            return _numbered(delimiter, whole[0], above)
    return None


def _numbered(delimiter: str, width: int, lines_above: int) -> _Shape:
    return _Shape(delimiter, [str(position) for position in range(width)], lines_above)
