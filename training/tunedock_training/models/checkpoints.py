"""Reading a fit's checkpoints. One counts only once it is marked complete, so they survive `kill -9`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors.torch import load_file

from tunedock_serving.engine.linears import speed_up_linears

WEIGHTS_FILE = "trained.safetensors"
"""Only the weights that learn."""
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


def best_entry(history: History) -> dict[str, Any]:
    checks = (entry for entry in history if SELECTION_METRIC in entry)
    return max(checks, key=lambda entry: entry[SELECTION_METRIC] + entry.get(RECENCY_BONUS, 0), default={})


def is_complete(checkpoint: Path) -> bool:
    return (checkpoint / COMPLETE_MARK).exists() and (checkpoint / WEIGHTS_FILE).exists()


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
