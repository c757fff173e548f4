"""The progress bar, on standard error."""

import math
import sys
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tunedock.errors import UserError


class DivergedError(UserError):
    pass


class Progress(TrainerCallback):
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step and state.is_world_process_zero:
            print(f"Resuming from step {state.global_step}.", file=sys.stderr)
        self._bar = tqdm(
            desc="Training",
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            disable=not state.is_world_process_zero,
            mininterval=0.2 if sys.stderr.isatty() else 15,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **rest: Any) -> None:
        logs = rest["logs"]
        loss = logs.get("loss", logs.get("eval_loss", 0.0))
        if not math.isfinite(loss):
            self._bar.close()
            raise DivergedError(
                f"Training diverged: the loss is {loss} at step {state.global_step}. Lower training.learning_rate."
            )
        if "loss" in logs:
            self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        elif "eval_loss" in logs and state.is_world_process_zero:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in validation_scores(logs).items())
            self._bar.write(f"Epoch {state.epoch:.3g}, validation: {scores}", file=sys.stderr)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.close()


def validation_scores(logs: dict[str, float]) -> dict[str, float]:
    return {key[5:]: value for key, value in logs.items() if key.startswith("eval_")}
