"""Checkpoints that survive `kill -9`: one counts only once it is marked complete."""

import shutil
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.files import flush_to_disk

_MARK = "complete"


class Checkpoints(TrainerCallback):
    """Saves on a timer as well as after each epoch, and keeps only the latest and the best."""

    def __init__(self, folder: Path, interval_seconds: float) -> None:
        self._folder = folder
        self._interval_seconds = interval_seconds
        self._saved_at = time.monotonic()

    def resume_point(self) -> Path | None:
        """The latest complete checkpoint. Unfinished ones are removed."""
        complete = []
        for path in self._folder.glob("checkpoint-*"):
            if (path / _MARK).exists():
                complete.append(path)
            else:
                shutil.rmtree(path)
        return max(complete, key=_step, default=None)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # The end of an epoch saves into the same folder, which must not be written again once it is marked.
        ends_epoch = float(state.epoch or 0).is_integer() or state.global_step >= state.max_steps
        if not ends_epoch and time.monotonic() - self._saved_at >= self._interval_seconds:
            control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        latest = self._folder / f"checkpoint-{state.global_step}"
        flush_to_disk(latest)
        (latest / _MARK).touch()
        for path in self._folder.glob("checkpoint-*"):
            if _step(path) not in (state.global_step, state.best_global_step):
                (path / _MARK).unlink(missing_ok=True)
                shutil.rmtree(path)
        self._saved_at = time.monotonic()


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
