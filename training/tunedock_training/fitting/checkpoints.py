"""When a fit validates and saves, and which checkpoints it keeps."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.files import flush_to_disk
from tunedock_training.models.checkpoints import COMPLETE_MARK, best_entry, is_complete, step_of


def remove_unfinished(folder: Path) -> None:
    for path in folder.glob("checkpoint-*"):
        if not is_complete(path):
            shutil.rmtree(path)


class Checkpoints(TrainerCallback):
    """Validates and saves every so many steps, saves on a timer too, and keeps only the latest and the best."""

    def __init__(self, folder: Path, interval_steps: int, interval_seconds: float, validates: bool) -> None:
        self._folder = folder
        self._interval_steps = interval_steps
        self._interval_seconds = interval_seconds
        self._validates = validates
        self._saved_at = time.monotonic()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        reached = state.global_step % self._interval_steps == 0 or state.global_step >= state.max_steps
        due = torch.tensor(int(time.monotonic() - self._saved_at >= self._interval_seconds))
        if args.world_size > 1:
            # Saving takes every process, so one clock decides.
            torch.distributed.broadcast(due := due.to(args.device), 0)
        control.should_evaluate = reached and self._validates
        control.should_save = reached or bool(due)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        latest = self._folder / f"checkpoint-{state.global_step}"
        if args.world_size > 1:
            torch.distributed.barrier()
        if state.is_world_process_zero:
            flush_to_disk(latest)
            (latest / COMPLETE_MARK).touch()
            for path in self._folder.glob("checkpoint-*"):
                if step_of(path) not in (state.global_step, best_entry(state.log_history).get("step")):
                    (path / COMPLETE_MARK).unlink(missing_ok=True)
                    shutil.rmtree(path)
        self._saved_at = time.monotonic()
