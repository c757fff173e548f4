"""`tunedock evaluate`: a model's scores on a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.registry import data_class, training_class


def evaluate_file(model: str, path: Path, overrides: Mapping[str, Any]) -> dict[str, float]:
    with open_predictor(model) as predictor:
        task = predictor.manifest.task
        rows = data_class(task).read(predictor.manifest, path, overrides)
        if not (scores := training_class(task).score(predictor, rows)[0]):
            raise UserError(f"{path} has only one column of texts, and scores need pairs. Name the other with --pair.")
        return {"rows": len(rows), **scores}
