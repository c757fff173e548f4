"""Parquet, a batch at a time."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.parquet

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.columns import Row, Wanted, distinct_names, find_columns
from tunedock_training.data.sources import Source


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    with source.open_bytes() as raw:
        try:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
            header = file.schema_arrow.names
            positions = find_columns(source, header, wanted)
            # The recipe's own names for numbers come before the file's.
            classes = {} if layout.label_names else _class_names(file.schema_arrow.metadata or {})
            names, line = distinct_names(header), 0
            for batch in file.iter_batches(batch_size=2048, use_threads=False):
                columns = [
                    _values(column, classes.get(name)) for name, column in zip(header, batch.columns, strict=True)
                ]
                for cells in zip(*columns, strict=True):
                    line += 1
                    yield Row(line, [cells[position] for position in positions], names, cells)
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"{source} is a damaged Parquet file ({error}). Download or write it again.") from None


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face data sets store labels as numbers, and their names beside them."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[column] = inner["names"]
    return found


def _values(column: Any, classes: list[str] | None) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if pyarrow.types.is_binary(column.type):
        return [value and value.decode(errors="backslashreplace") for value in values]
    if classes is None:
        return values
    # -1 marks a row whose label is withheld.
    name = dict(enumerate(classes)).get
    return [list(map(name, value)) if isinstance(value, list) else name(value) for value in values]
