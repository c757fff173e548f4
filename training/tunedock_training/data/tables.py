"""The one reader: any data file as a stream of rows. No row is ever dropped or merged without a word."""

import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_serving.protocol import clean_text
from tunedock_training.data.columns import Row, as_list
from tunedock_training.data.formats.fasttext import LABEL
from tunedock_training.data.sources import Source, find_source

MISSING = "\\N"
"""How PostgreSQL and MySQL write a missing value."""
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as .xlsx with no password, or as CSV",
    b"%PDF": "a PDF. Export the table as CSV",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
}


def read_rows(path: Path, layout: Layout, roles: Sequence[str]) -> Iterator[Row]:
    """The rows of a file. `roles` are the keys of `layout`, such as `text`, whose columns it has to have.

    A role that lists several columns gives a value for each. Values are text in delimited files and workbooks, and
    whatever JSON can hold in the other formats.
    """
    source = find_source(path)
    named = [(role, getattr(layout, role)) for role in roles]
    wanted = [(role, each) for role, column in named for each in as_list(column)]
    rows: Iterator[Row] = import_module(f"{__package__}.formats.{_format(source, layout)}").rows(source, layout, wanted)
    return rows


def cell_text(path: Path, line: int, value: object) -> str:
    """A cell as the text that a model sees. Numbers and booleans are written as in JSON."""
    if not isinstance(value, str):
        if isinstance(value, list | dict):
            raise UserError(f"{path}, line {line}, has a list or an object where one value is expected. Flatten it.")
        # pandas writes a missing value as NaN.
        return "" if value is None or value != value else str(value).lower()
    try:
        return clean_text(value)
    except UnicodeEncodeError:
        raise UserError(f"{path}, line {line}, holds half of a surrogate pair. Remove it.") from None


def indented_text(path: Path, line: int, value: object) -> str:
    """As `cell_text`, for what a generator writes: the first line keeps its indent. One space alone is no indent."""
    text = cell_text(path, line, value)
    if not text or not isinstance(value, str) or value == MISSING:
        return "" if value == MISSING else text
    indent = re.split("[\r\n]", value[: len(value) - len(value.lstrip())])[-1]
    return text if indent == " " else indent + text


def joined_cells(path: Path, line: int, values: Sequence[object]) -> str:
    """A text that is spread over several columns."""
    if len(values) == 1:
        return cell_text(path, line, values[0])
    return "\n\n".join(filter(None, (cell_text(path, line, value) for value in values if value != MISSING)))


def _format(source: Source, layout: Layout) -> str:
    if source.file.is_dir():
        return "folders"
    with source.open_bytes() as raw:
        start = raw.read(64)
    for mark, advice in _UNREADABLE.items():
        if start.startswith(mark):
            raise UserError(f"{source} is {advice}.")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{source} is a Git LFS pointer, and not the data. Run `git lfs pull`.")
    if start.startswith(b"PK\x03\x04"):
        return "workbook"
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if source.suffix in (".json", ".jsonl", ".ndjson") or re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', start):
        return "records"
    with source.open_text(layout.encoding) as file:
        first = next((line for line in iter(lambda: file.readline(2**16), "") if line.strip("\ufeff \r\n")), "")
    return "fasttext" if LABEL.search(first.lstrip("\ufeff")) else "delimited"
