"""`tunedock evaluate` and `tunedock predict`: a model and a file, with no server."""

import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.recipe import Layout
from tunedock_serving.predictors.base import Predictor
from tunedock_serving.protocol import Result
from tunedock_training.data.examples import cell_text, read_examples
from tunedock_training.data.tables import read_rows
from tunedock_training.data.writers import write_csv, write_json_lines
from tunedock_training.models import open_model
from tunedock_training.scoring import ROWS_AT_ONCE, score_rows

# Excel reads a CSV as UTF-8 only if it starts with a byte order mark.
_WRITERS = {".csv": (write_csv, "utf-8-sig"), ".jsonl": (write_json_lines, "utf-8")}


def evaluate_file(model: str, path: Path, overrides: Mapping[str, Any]) -> dict[str, float]:
    with open_model(model) as predictor:
        rows = read_examples(path, predictor.manifest.layout.with_overrides(overrides), predictor.manifest.labels).rows
        return {"rows": len(rows), **score_rows(predictor, rows)[0]}


def predict_file(model: str, path: Path, overrides: Mapping[str, Any], out: Path | None) -> None:
    if out is not None and out.suffix.lower() not in _WRITERS:
        raise UserError(f"--out {out} must end in .csv or .jsonl.")
    if out is not None and out.exists():
        raise UserError(f"{out} already exists. Pass another --out, or delete it.")
    with open_model(model) as predictor:
        rows = _answered_rows(predictor, path, predictor.manifest.layout.with_overrides(overrides))
        if out is None:
            write_json_lines(rows, sys.stdout)
            return
        write, encoding = _WRITERS[out.suffix.lower()]
        with replacing(out) as partial, partial.open("w", encoding=encoding, newline="") as file:
            write(rows, file)


def _answered_rows(predictor: Predictor, path: Path, layout: Layout) -> Iterator[dict[str, Any]]:
    """Every row in order, with its answer added. A row with no text gets an empty answer."""
    no_result: Result = {"label": None, "scores": dict.fromkeys(predictor.manifest.labels)}
    rows = read_rows(path, layout, ["text"])
    while chunk := list(islice(rows, ROWS_AT_ONCE)):
        texts = [cell_text(path, row, 0) for row in chunk]
        results = iter(predictor.predict([text for text in texts if text]))
        for row, text in zip(chunk, texts, strict=True):
            result = next(results) if text else no_result
            answer = {"prediction": result["label"], **{f"score_{k}": v for k, v in result["scores"].items()}}
            answer["truncated"] = "truncated" in result
            cells = dict(row.cells)
            for name, value in answer.items():
                while name in cells:
                    name += "_new"
                cells[name] = value
            yield cells
