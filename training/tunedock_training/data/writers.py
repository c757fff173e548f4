"""Writing rows out again."""

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

from tunedock.errors import UserError

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def write_json_lines(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    file.writelines(json.dumps(row) + "\n" for row in rows)


def write_csv(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    writer = csv.writer(file)
    columns: list[str] = []
    for row in rows:
        if not columns:
            columns = list(row)
            writer.writerow(map(_as_text, columns))
        if extra := row.keys() - columns:
            raise UserError(f"Only some rows have the key {min(extra)!r}, so they do not fit one CSV. Write .jsonl.")
        writer.writerow(_as_text(row.get(column)) for column in columns)


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
