"""`tunedock compare`: whether one model is better than another on the same rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock_training.data.writers import check_destination
from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.registry import training_class


def compare_models(
    first: str, second: str, path: Path, overrides: Mapping[str, Any], score: str, out: Path | None
) -> dict[str, Any]:
    check_destination(out)
    with open_predictor(first) as old, open_predictor(second) as new:
        task, alike = training_class(old.manifest.task), old.manifest.task == new.manifest.task
        if alike and (result := task.compare([old, new], path, overrides, score, out)):
            return result
    raise UserError("`compare` takes two classifiers. For other models, run `tunedock evaluate` on each.")
