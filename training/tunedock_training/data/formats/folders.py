"""A folder for each label, with a file for each text."""

import mimetypes
from collections.abc import Iterator
from pathlib import Path

from tunedock.errors import UserError
from tunedock.files import visible_files
from tunedock.recipe import Layout
from tunedock_training.data.columns import Row, Wanted, find_columns
from tunedock_training.data.expansion import refuse_bomb
from tunedock_training.data.sources import Source

_NAMES = ("text", "label", "file")
_SPLITS = {"train", "training", "test", "testing", "validation", "valid", "val", "dev"}
_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow", ".gz"}
_ADVICE = "Name one data file, or a folder that has a folder for each label, with a text file for each row."


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    positions = find_columns(source, _NAMES, wanted)
    everything = [path.relative_to(source.file) for path in visible_files(source.file)]
    files = [path for path in everything if len(path.parts) > 1]
    if not files:
        raise UserError(f"{source} is a folder with no texts in folders of their own. {_ADVICE}")
    if deep := next((path for path in files if len(path.parts) > 2), None):
        raise UserError(f"{source} has folders within folders, such as {deep.parent}. {_ADVICE}")
    if {path.parts[0].lower() for path in files} <= _SPLITS:
        raise UserError(f"The folders in {source} are named like splits, and not like labels. {_ADVICE}")
    if other := next((path for path in files if not _is_text(path)), None):
        raise UserError(f"{source.name / other} is not a plain text. {_ADVICE}")
    if loose := len(everything) - len(files):
        source.note(f"{loose} files are in no label's folder, and are not used")
    for number, path in enumerate(files, 1):
        refuse_bomb(source.file / path, None)
        with Source(source.name / path, source.file / path).open_text(layout.encoding) as file:
            cells = [file.read().lstrip("\ufeff"), path.parts[0], path.as_posix()]
        yield Row(number, [cells[at] for at in positions], _NAMES, cells)


def _is_text(path: Path) -> bool:
    kind = mimetypes.guess_type(path.name)[0] or "text/plain"
    # A number, as in report.1, is registered for manual pages.
    known = kind.startswith(("text/", "message/")) or path.suffix[1:].isdecimal()
    return known and path.suffix.lower() not in _TABLES
