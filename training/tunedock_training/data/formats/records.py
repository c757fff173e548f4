"""JSON Lines, and JSON documents that hold a table."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TextIO

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import HEADER_SEARCH_LINES, Row, Wanted, find_column, find_columns
from tunedock_training.data.formats.label_studio import flattened
from tunedock_training.data.sources import Source

_MOST_DEPTH = 100


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    """A key that a record lacks is an empty cell, as long as some record shows that it is a column."""

    @lru_cache(maxsize=256)
    def positions(names: tuple[str, ...]) -> list[int | None]:
        return [find_column(source, names, column) for _, column in wanted]

    with source.open_text(layout.encoding) as file:
        records = _records(source, file, wanted)
        if not (sample := list(islice(records, HEADER_SEARCH_LINES))):
            raise UserError(f"{source} is empty. Add rows to it.")
        for at, column in enumerate(wanted):
            if all(positions(tuple(record))[at] is None for _, record in sample):
                with source.open_text(layout.encoding) as again:
                    if all(positions(tuple(record))[at] is None for _, record in _records(source, again, wanted)):
                        find_columns(source, list(sample[0][1]), [column])
        for line, record in chain(sample, records):
            names, values = tuple(record), list(record.values())
            yield Row(line, [None if at is None else values[at] for at in positions(names)], names, values)


def _records(source: Source, file: TextIO, wanted: Wanted) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = ((line, content) for line, raw in enumerate(file, 1) if (content := raw.strip().lstrip("\ufeff")))
    start = list(islice(lines, 2))
    if len(start) == 2 and _parse(source, start[0][1]) is not None:
        items = ((line, _parse(source, content)) for line, content in chain(start, lines))
        advice = "JSON Lines has one whole object on each line."
    else:
        file.seek(0)
        items = (each for each in enumerate(_table(_document(source, file), wanted) if start else [], 1))
        advice = 'Write a list of objects, such as [{"text": "…", "label": "…"}].'
    for line, item in items:
        record = {str(at): value for at, value in enumerate(item)} if isinstance(item, list) else item
        if not isinstance(record, dict):
            raise UserError(f"{source}, line {line}, is not a JSON object. {advice}")
        if _is_too_deep(record):
            raise _too_deep(f"{source}, line {line},")
        for each in flattened(record):
            yield line, each


def _too_deep(place: object) -> UserError:
    return UserError(f"{place} is nested over {_MOST_DEPTH} levels deep, which is the limit. Flatten it.")


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(_MOST_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for items in inside for item in items if isinstance(item, dict | list)]):
            return False
    return True


def _parse(source: Source, content: str) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return None
    except RecursionError:
        raise _too_deep(source) from None


def _document(source: Source, file: TextIO) -> Any:
    content = file.read().lstrip("\ufeff")
    try:
        return json.loads(content)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise UserError(
            f"{source} is not JSON ({error}). Write one list of objects, or one whole object on each line."
        ) from None


def _table(document: Any, wanted: Wanted) -> list[Any]:
    """The records of a list, of an object that wraps one list, or of the shapes that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(document.get("annotations"), list) and isinstance(document.get("data"), dict):
        return [document]
    parts = list(document.values())
    has_columns = bool(wanted) and find_column("The JSON", list(document), wanted[0][1]) is not None
    if isinstance(document.get("columns"), list) and isinstance(data := document.get("data"), list):
        names = list(map(str, document["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in data]
    if parts and all(isinstance(part, dict) for part in parts):
        if not has_columns and not all(key.isdecimal() for key in parts[0]):
            return parts
        keys = dict.fromkeys(key for part in parts for key in part)
        return [{name: part.get(key) for name, part in document.items()} for key in keys]
    if len(parts) > 1 and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    tables = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    is_chat = any({"role", "from"} & table[0].keys() and {"content", "value"} & table[0].keys() for table in tables)
    return tables[0] if len(tables) == 1 and not has_columns and not is_chat else [document]
