"""Checkpoints that survive `kill -9`: one counts only once it is marked complete."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.files import flush_to_disk
from tunedock_serving.engine.linears import speed_up_linears

WEIGHTS_FILE = "trained.safetensors"
"""Only the weights that learn."""
_MARK = "complete"

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Fitted:
    """What the latest checkpoint in a folder says of the training so far."""

    folder: Path
    step: int
    steps: int
    history: History

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if (latest := max(filter(_is_complete, folder.glob("checkpoint-*")), key=_step, default=None)) is None:
            return None
        state = json.loads((latest / "trainer_state.json").read_bytes())
        return cls(folder, state["global_step"], state["max_steps"], state["log_history"])

    @property
    def best(self) -> dict[str, Any]:
        return _best(self.history) or {"step": self.step}

    def load_best(self, model: Any) -> None:
        """For scoring: the model can no longer be trained."""
        load_trained(model, self.folder / f"checkpoint-{self.best['step']}")
        speed_up_linears(model)


class Fits(NamedTuple):
    folds: list[Fitted]
    refitted: Fitted | None
    """The same settings again, with the held-out rows trained on too."""

    @property
    def final(self) -> Fitted:
        return self.refitted or self.folds[0]


def load_trained(model: Any, checkpoint: Path) -> None:
    weights = load_file(checkpoint / WEIGHTS_FILE)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weight.data = weights[name].to(weight, copy=True)


def has_steps_left(folder: Path) -> bool:
    so_far = Fitted.read(folder)
    return so_far is None or so_far.step < so_far.steps


def remove_unfinished(folder: Path) -> None:
    for path in folder.glob("checkpoint-*"):
        if not _is_complete(path):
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
            (latest / _MARK).touch()
            for path in self._folder.glob("checkpoint-*"):
                if _step(path) not in (state.global_step, _best(state.log_history).get("step")):
                    (path / _MARK).unlink(missing_ok=True)
                    shutil.rmtree(path)
        self._saved_at = time.monotonic()


def _best(history: History) -> dict[str, Any]:
    checks = (entry for entry in history if "merit" in entry)
    return max(checks, key=lambda entry: entry["merit"] + entry.get("lead", 0), default={})


def _is_complete(checkpoint: Path) -> bool:
    return (checkpoint / _MARK).exists() and (checkpoint / WEIGHTS_FILE).exists()


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
