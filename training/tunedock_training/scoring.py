"""Reading rows for a trained model of any task, and scoring it on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.runs import Run
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_training.tasks.base import Rows, Scores, run_texts
from tunedock_training.tasks.registry import TASKS


def read_scored(manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> Rows:
    rows: Rows = TASKS[manifest.task].read(manifest, path, overrides)
    return rows


def held_out_rows(run: Run, manifest: Manifest) -> Rows:
    if run.record().trained_on_validation:
        raise UserError(f"{run.folder} was trained on its validation rows too. Pass other rows with --data FILE.")
    rows: Rows = TASKS[manifest.task].read_saved(manifest, run.validation_file)
    return rows


def score_rows(predictor: Predictor, rows: Rows) -> tuple[Scores, Values]:
    """The scores, and the predictor's outputs for `rows.texts`."""
    scores, outputs = TASKS[predictor.manifest.task].score(predictor, rows)
    return scores, run_texts(predictor, rows.texts) if outputs is None else outputs
