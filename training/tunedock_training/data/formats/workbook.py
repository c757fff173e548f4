"""Excel workbooks."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime, time
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import (
    HEADER_SEARCH_LINES,
    Row,
    Wanted,
    distinct_names,
    find_columns,
    fold,
    header_score,
    is_numbered,
    option,
)
from tunedock_training.data.sources import Source

_MOST_ROWS = 2**20

# It warns of styles and extensions that it would lose on saving, and nothing is saved here.
warnings.filterwarnings("ignore", module="openpyxl")


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    try:
        with ExitStack() as stack:
            yield from _rows(_Workbook(source, stack), layout.sheet, wanted)
    except (BadZipFile, KeyError, OSError, ParseError, ValueError, zlib.error) as error:
        raise UserError(
            f"{source} is a zip file but not a readable .xlsx ({error}). Unpack it, or save it as .xlsx or CSV."
        ) from None


class _Workbook:
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self.source = source
        self._stack = stack
        self._books: dict[bool, Any] = {}

    def sheets(self, *, results: bool = False) -> dict[str, Any]:
        """openpyxl gives either formulas or their results, so a workbook that has formulas is opened twice."""
        if results not in self._books:
            raw = self._stack.enter_context(self.source.open_bytes())
            book = openpyxl.load_workbook(raw, read_only=True, data_only=results, keep_links=False)
            self._books[results] = self._stack.enter_context(closing(book))
        return {sheet.title: sheet for sheet in self._books[results].worksheets}

    def lines(self, title: str) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, as text, with its number."""
        results = self._cells(title, results=True)
        for line, cells in self._cells(title, results=False):
            computed = cells
            if any(cell.data_type == "f" for cell in cells):
                computed = next(row for at, row in results if at == line)
            texts = [_text(cell, result) for cell, result in zip(cells, computed, strict=True)]
            if "".join(texts).strip():
                yield line, texts

    def _cells(self, title: str, *, results: bool) -> Iterator[tuple[int, Any]]:
        sheet = self.sheets(results=results)[title]
        sheet.reset_dimensions()  # Some programs state a size that leaves rows out.
        for line, cells in enumerate(sheet.iter_rows(), 1):
            if line > _MOST_ROWS:
                raise UserError(f"{self.source} goes past row {_MOST_ROWS:,}, which is Excel's limit. Save it as CSV.")
            yield line, cells


def _text(cell: Any, result: Any) -> str:
    if cell.data_type == "f" and isinstance(cell.value, str) and result.value in (None, "#NAME?"):
        # Excel took a text that starts with -, + or = for a formula. A formula that gives "" is marked as a string.
        return "" if result.data_type in ("s", "str") else cell.value[cell.value[1:2] in ("-", "+", "@") :]
    value = result.value
    if value is None or result.data_type == "e":
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).lower() if isinstance(value, bool) else unescape(str(value))


def _rows(book: _Workbook, sheet: str | None, wanted: Wanted) -> Iterator[Row]:
    title, sample = _choose_sheet(book, sheet, wanted)
    if numbered := is_numbered(wanted):
        above, header = 0, [str(position) for position in range(max(len(cells) for _, cells in sample))]
    else:
        above, header = max(sample, key=lambda each: header_score(each[1], wanted))
    advice = ", or give its number from 0 if there is no header"
    positions = find_columns(f"{book.source}, sheet {title!r},", header, wanted, advice)
    names = distinct_names(header)
    for line, cells in book.lines(title):
        cells += [""] * (len(header) - len(cells))
        if line > above and (numbered or cells != header):
            own = names if len(cells) == len(names) else distinct_names(header + [""] * (len(cells) - len(header)))
            yield Row(line, [cells[position] for position in positions], own, cells)


def _choose_sheet(book: _Workbook, named: str | None, wanted: Wanted) -> tuple[str, list[tuple[int, list[str]]]]:
    """The sheet, and its first rows."""
    sheets = book.sheets()
    titles = [title for title in sheets if named is None or fold(title) == fold(named)]
    if not titles:
        raise UserError(f"{book.source} has no sheet {named!r}. Name one of {list(sheets)} with {option('sheet')}.")
    samples = {title: rows for title in titles if (rows := list(islice(book.lines(title), HEADER_SEARCH_LINES)))}
    if not samples:
        raise UserError(f"{book.source} is empty. Add rows to it.")
    names = [] if is_numbered(wanted) else wanted
    scores = {title: max(header_score(cells, names) for _, cells in rows) for title, rows in samples.items()}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] >= 2 * len(names):
        raise UserError(f"{book.source} has rows on each of the sheets {best}. Name one with {option('sheet')}.")
    return best[0], samples[best[0]]
