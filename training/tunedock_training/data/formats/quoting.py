"""How a delimited file quotes its cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _csv import Reader


class Quoting(NamedTuple):
    quote: str | None = '"'
    """None if quotes are just text."""
    backslashes: bool = False
    """Whether a backslash goes before a quote or a delimiter that is part of a text, as MySQL and Spark write them."""
    padded: bool = True
    """Whether spaces after a delimiter are no part of the cell."""

    def split(self, lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Reader:
        if self.quote == "'":
            lines = (re.sub(r"(?<=\w)'(?=\w)", "''", line) for line in lines)
        if self.backslashes:
            # Any other backslash is text, as in \N or C:\data, which the csv module would drop.
            escaped = re.compile(rf"""\\(?:([\\"'\r\n{re.escape(delimiter)}]))?""")
            lines = (escaped.sub(lambda found: found[0] if found[1] else "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar="\\" if self.backslashes else None,
            strict=strict,
            skipinitialspace=self.padded,
        )


def find_quoting(lines: Callable[[], Iterator[str]], delimiter: str, width: int, *, padded: bool) -> Quoting:
    """Another quoting than the standard one has to leave its marks, and give every row `width` cells."""
    rows = one_a_line = doubles = singles = backslashes = 0
    padded_quote = re.compile(f'(^|{re.escape(delimiter)}) +"(?!")')
    for line in lines():
        if line.strip():
            rows += 1
            one_a_line += line.count(delimiter) == width - 1
            doubles += _opens(line, '"', delimiter)
            singles += _opens(line, "'", delimiter)
            backslashes += "\\" in line
            padded = padded or (' "' in line and bool(padded_quote.search(line)))
    usual = Quoting(padded=padded)
    if not (singles or backslashes or (doubles and one_a_line == rows)):
        return usual

    def fits(quoting: Quoting) -> bool:
        try:
            return not any(
                swallows_rows(cells, delimiter, width) or (len(cells) != width and "".join(cells).strip())
                for cells in quoting.split(lines(), delimiter, strict=True)
            )
        except csv.Error:
            return False

    single = [usual._replace(quote="'", backslashes=each) for each in (False, True)[: 1 + bool(backslashes)]]
    tried = [usual, *[usual._replace(backslashes=True)] * bool(backslashes)]
    tried = single + tried if singles > rows / 2 else tried + single * (bool(singles) and one_a_line < rows)
    # Many files never quote. They show it by having one whole row on every line, and quotes that do not pair up.
    never_quotes = one_a_line == rows and 0 < doubles <= max(1, rows / 2)
    return next(filter(fits, tried), usual._replace(quote=None) if never_quotes else usual)


def swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a quoted text holds just the delimiters that whole rows would."""
    for cell in cells:
        if width > 1 and ("\n" in cell or "\r" in cell):
            lines = re.split("\r\n?|\n", cell)
            if cell.count(delimiter) == (len(lines) - 1) * (width - 1):
                # Prose has commas and semicolons too, but follows them with a space or ends the line.
                inner = [re.search(f"{re.escape(delimiter)}[^ ]", line) for line in lines[1:-1]]
                if delimiter not in ",;" or (inner and all(inner)):
                    return True
    return False


def _opens(line: str, quote: str, delimiter: str) -> bool:
    """Whether a cell may start with `quote`."""
    return quote in line and (line.lstrip(" ").startswith(quote) or delimiter + quote in line)
