"""One fit, as it is sent to other processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from transformers import TrainerCallback

from tunedock.recipe import Recipe
from tunedock_training.fitting.memory import explaining_lack_of_memory
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.runs.tracking import Tracker


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    folder: Path
    tracker: Tracker
    is_trial: bool = False
    fold: int = 0
    with_validation: bool = False

    @explaining_lack_of_memory()
    def run(self, bench: Workbench, callbacks: Sequence[TrainerCallback] = ()) -> None:
        bench.fit(
            self.recipe,
            self.folder,
            [*self.tracker.callbacks(), *callbacks],
            is_trial=self.is_trial,
            fold=self.fold,
            with_validation=self.with_validation,
        )
