"""`tunedock evaluate` and `tunedock predict`: a model and a file, with no server."""

import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tunedock.recipe import Layout
from tunedock_serving.predictors.base import Predictor
from tunedock_serving.protocol import Result
from tunedock_training.data.examples import read_examples
from tunedock_training.data.tables import cell_text, read_rows
from tunedock_training.data.writers import check_destination, write_json_lines, write_rows
from tunedock_training.models import open_model
from tunedock_training.scoring import ROWS_AT_ONCE, score_rows


def evaluate_file(model: str, path: Path, overrides: Mapping[str, Any]) -> dict[str, float]:
    with open_model(model) as predictor:
        rows = read_examples(path, predictor.manifest.layout.with_overrides(overrides), predictor.manifest.labels).rows
        return {"rows": len(rows), **score_rows(predictor, rows)[0]}


def predict_file(model: str, path: Path, overrides: Mapping[str, Any], out: Path | None) -> None:
    check_destination(out)
    with open_model(model) as predictor:
        rows = _answered_rows(predictor, path, predictor.manifest.layout.with_overrides(overrides))
        if out is None:
            write_json_lines(rows, sys.stdout)
        else:
            write_rows(rows, out)


def _answered_rows(predictor: Predictor, path: Path, layout: Layout) -> Iterator[dict[str, Any]]:
    """Every row in order, with its answer added. A row with no text gets an empty answer."""
    no_result: Result = {"scores": dict.fromkeys(predictor.manifest.labels)}
    rows = read_rows(path, layout, ["text"])
    while chunk := list(islice(rows, ROWS_AT_ONCE)):
        texts = [cell_text(path, row.line, row.values[0]) for row in chunk]
        results = iter(predictor.predict([text for text in texts if text]))
        for row, text in zip(chunk, texts, strict=True):
            result = next(results) if text else no_result
            answer = {"prediction": result.get("label", result.get("labels"))}
            answer |= {f"score_{label}": score for label, score in result["scores"].items()}
            answer["truncated"] = "truncated" in result
            cells = row.cells
            for name, value in answer.items():
                while name in cells:
                    name += "_new"
                cells[name] = value
            yield cells
