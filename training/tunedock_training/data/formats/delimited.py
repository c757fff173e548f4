"""CSV, TSV and other delimited text."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Literal, NamedTuple, TextIO

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import (
    HEADER_SEARCH_LINES,
    Row,
    Wanted,
    distinct_names,
    find_columns,
    header_merit,
    is_numbered,
    list_lines,
    option,
)
from tunedock_training.data.sources import Source

if TYPE_CHECKING:
    from _csv import Reader

_USUAL = "\t,;|"
_UNUSUAL = "@^~¦§\x1f:"
_TITLE_LINES = 5
_REQUOTE = 'Put double quotes around the whole text, and write each one inside it twice ("").'

csv.field_size_limit(2**24)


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
        spilt = []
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
                    spilt.append(line)
            yield Row(line, [cells[position] for position in positions], names, cells)
    if spilt:
        source.note(f"cells in columns with no name are not used; a text may have spilt over ({list_lines(spilt)})")


def _lines(file: TextIO, skip: int) -> Iterator[str]:
    file.seek(0)
    return (line.lstrip("\ufeff") for line in islice(file, skip, None))


def _split(lines: Iterable[str], delimiter: str, *, quoted: bool = True, strict: bool = False) -> "Reader":
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True)


def _records(source: Source, file: TextIO, shape: _Shape) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, and the line on which it starts."""
    quoted = not _quotes_are_text(file, shape)
    reader = _split(_lines(file, shape.lines_above), shape.delimiter, quoted=quoted, strict=True)
    line = shape.lines_above + 1
    try:
        for cells in reader:
            following = shape.lines_above + reader.line_num + 1
            if following > line + 1 and _swallows_rows(cells, shape):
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


def _quotes_are_text(file: TextIO, shape: _Shape) -> bool:
    """Many files never quote. They show it by having one whole row on every line, and quotes that do not pair up."""
    separators, opening, count = len(shape.header) - 1, 0, 0
    for line in _lines(file, shape.lines_above):
        if line.count(shape.delimiter) != separators and line.strip():
            return False
        count += 1
        opening += '"' in line and (line.lstrip(" ").startswith('"') or f'{shape.delimiter}"' in line)
    if not opening or opening > max(1, count / 2):
        return False
    try:
        return any(
            _swallows_rows(cells, shape) or (len(cells) != separators + 1 and "".join(cells).strip())
            for cells in _split(_lines(file, shape.lines_above), shape.delimiter, strict=True)
        )
    except csv.Error:
        return True


def _swallows_rows(cells: list[str], shape: _Shape) -> bool:
    """Whether a quoted text holds just the delimiters that whole rows would."""
    delimiter, separators = shape.delimiter, len(shape.header) - 1
    for cell in cells:
        lines = re.split("\r\n?|\n", cell)
        if separators and len(lines) > 1 and cell.count(delimiter) == (len(lines) - 1) * separators:
            # Prose has commas and semicolons too, but follows them with a space or ends the line.
            inner = [re.search(f"{re.escape(delimiter)}[^ ]", line) for line in lines[1:-1]]
            if delimiter not in ",;" or (inner and all(inner)):
                return True
    return False


def _find_header(sample: list[str], delimiter: str | None, wanted: Wanted) -> _Shape:
    """The first line that names the most of the wanted columns."""
    delimiters = delimiter or (_USUAL + _UNUSUAL if len(wanted) > 1 else _USUAL)

    def merit(shape: _Shape) -> tuple[int, int, int]:
        # An unusual delimiter has to be proved by the names, or any address in a text would be one.
        proved = header_merit(shape.header, wanted)
        if not wanted:
            # With no names to go by, a text with a semicolon in a file of one column would pass for the header.
            below = [len(cells) > 1 for cells in _split(sample[shape.lines_above :], shape.delimiter) if cells]
            proved *= 2 * sum(below) > len(below)
        trusted = delimiter or shape.delimiter in _USUAL or proved > 3
        return proved if trusted else -1, -shape.lines_above, len(shape.header)

    best = []
    for line, content in enumerate(sample, 1):
        if content.strip() and not content.lower().startswith("sep="):
            best.append(max((_Shape(each, next(_split([content], each)), line) for each in delimiters), key=merit))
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
    for quoted in (True, False):
        widths = [len(row) for row in _split(sample[above:], delimiter, quoted=quoted) if "".join(row).strip()]
        # The sample may end in the middle of its last row.
        whole = widths[:-1] if len(sample) == HEADER_SEARCH_LINES and len(widths) > 1 else widths
        if len(set(whole)) == 1 and whole[0] > 1:
            return _numbered(delimiter, whole[0], above)
    return None


def _numbered(delimiter: str, width: int, lines_above: int) -> _Shape:
    return _Shape(delimiter, [str(position) for position in range(width)], lines_above)
