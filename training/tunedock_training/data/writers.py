"""Writing rows out again."""

import csv
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from tunedock.errors import UserError
from tunedock.files import replacing

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def check_destination(path: Path | None) -> None:
    """Called before the work, so that none is wasted."""
    if path is not None and path.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--out {path} must end in .csv or .jsonl.")
    if path is not None and path.exists():
        raise UserError(f"{path} already exists. Pass another --out, or delete it.")


def write_rows(rows: Iterable[dict[str, Any]], path: Path) -> None:
    # Excel reads a CSV as UTF-8 only if it starts with a byte order mark.
    write, encoding = (write_csv, "utf-8-sig") if path.suffix.lower() == ".csv" else (write_json_lines, "utf-8")
    with (
        replacing(path) as partial,
        partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        write(rows, file)


def write_json_lines(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    file.writelines(
        json.dumps({name: _finite(value) for name, value in row.items()}, default=str) + "\n" for row in rows
    )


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


def _finite(value: object) -> object:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
