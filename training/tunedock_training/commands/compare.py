"""`tunedock compare`: whether one model is better than another on the same rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.tasks import get_task
from tunedock_training.data.writers import check_destination
from tunedock_training.evidence.comparison import conclude
from tunedock_training.runs.opening import open_predictor
from tunedock_training.tasks.registry import training_class


def compare_models(
    first: str, second: str, path: Path, overrides: Mapping[str, Any], score: str | None, out: Path | None
) -> dict[str, Any]:
    check_destination(out)
    with open_predictor(first) as old, open_predictor(second) as new:
        if (task := old.manifest.task) != new.manifest.task:
            raise UserError(f"{first} does {task}, and {second} does {new.manifest.task}. Compare two of one task.")
        return conclude(training_class(task).compare([old, new], path, overrides), get_task(task).scores, score, out)
