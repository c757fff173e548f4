"""Reading a fit's checkpoints. One counts only once it is marked complete, so they survive `kill -9`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from peft import PeftModel
from safetensors.torch import load_file

from tunedock_serving.engine.linears import speed_up_linears
from tunedock_serving.engine.stored_weights import StoredWeight
from tunedock_serving.predictors.storage import round_to, stored_dtype

WEIGHTS_FILE = "trained.safetensors"
"""Only the weights that learn. Those of a large model go on in trained-1.safetensors and so on."""
COMPLETE_MARK = "complete"
# Keys of a validation's entry in the history, as runs store them.
SELECTION_METRIC, RECENCY_BONUS = "merit", "lead"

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
        if (latest := max(filter(is_complete, folder.glob("checkpoint-*")), key=step_of, default=None)) is None:
            return None
        state = json.loads((latest / "trainer_state.json").read_bytes())
        return cls(folder, state["global_step"], state["max_steps"], state["log_history"])

    @property
    def best(self) -> dict[str, Any]:
        return best_entry(self.history) or {"step": self.step}

    def load_best(self, model: Any) -> None:
        """For scoring: the model can no longer be trained."""
        load_trained(model, self.folder / f"checkpoint-{self.best['step']}", saved_dtype(model))
        speed_up_linears(model)


class Fits(NamedTuple):
    folds: list[Fitted]
    refitted: Fitted | None
    """The same settings again, with the held-out rows trained on too."""

    @property
    def final(self) -> Fitted:
        return self.refitted or self.folds[0]


def saved_dtype(model: Any) -> torch.dtype:
    """A run keeps an adapter in float32, and a whole model in the precision of its base model."""
    return torch.float32 if isinstance(model, PeftModel) else stored_dtype(model)


def load_trained(model: Any, checkpoint: Path, rounding: torch.dtype = torch.float32) -> None:
    weights = {name: each for path in checkpoint.glob("trained*.safetensors") for name, each in load_file(path).items()}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            # A large model's weights stay mapped from the checkpoint.
            weight.data = round_to(weights[name], rounding).to(weight.data, copy=not isinstance(weight, StoredWeight))


def has_steps_left(folder: Path) -> bool:
    so_far = Fitted.read(folder)
    return so_far is None or so_far.step < so_far.steps


def best_entry(history: History) -> dict[str, Any]:
    checks = (entry for entry in history if SELECTION_METRIC in entry)
    return max(checks, key=lambda entry: entry[SELECTION_METRIC] + entry.get(RECENCY_BONUS, 0), default={})


def is_complete(checkpoint: Path) -> bool:
    return (checkpoint / COMPLETE_MARK).exists() and (checkpoint / WEIGHTS_FILE).exists()


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
