"""A recipe's rows and base model, made ready once for any number of fits in this process."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, set_seed

from tunedock.errors import UserError
from tunedock.recipe import Recipe, Training
from tunedock_serving.engine.architectures import covers
from tunedock_serving.predictors.base import Predictor
from tunedock_training.base_model import fetch_base_model
from tunedock_training.fitting.locked import LockedOutputs, hold_still
from tunedock_training.fitting.memory import settle_batch
from tunedock_training.fitting.speed import PLAIN_ATTENTION_TOKENS, choose_precision, speed_up
from tunedock_training.fitting.trainer import fit
from tunedock_training.fitting.unpadded import leave_out_padding
from tunedock_training.methods import locked_layers, without_peft
from tunedock_training.schedule import steps_per_epoch, total_steps
from tunedock_training.tasks.base import Rows, Task
from tunedock_training.tasks.registry import TASKS
from tunedock_training.tokenization import Encoded, no_embedding
from tunedock_training.tracking import Tracker

_TRIAL_CHECKS = 3
_SAMPLE_ROWS = 4
# How much padding costs as much as one more pass. With none in the linear layers, it is only attention that pays.
_SPARE_PADDING = {"cpu": 64, "unpadded": 512, "cuda": 2048}


@dataclass(frozen=True)
class Job:
    """One fit, as it is sent to other processes."""

    recipe: Recipe
    folder: Path
    tracker: Tracker
    is_trial: bool = False
    fold: int = 0
    with_validation: bool = False


class Workbench:
    def __init__(self, recipe: Recipe) -> None:
        self.task: Task[Any] = TASKS[recipe.task](recipe)
        if not self.task.validation:
            raise UserError(f"{recipe.data.train} has too few different texts to hold any out. Add rows.")
        self.base = fetch_base_model(recipe.base_model, recipe.revision)
        self._encoded: dict[int, tuple[Encoded, Encoded]] = {}
        self.test: Rows | None = None

    def untrained(self, training: Training) -> Predictor:
        set_seed(training.seed)
        return self.task.untrained(self.base, training)

    def rows(self, predictor: Predictor, fold: int = 0) -> tuple[Encoded, Encoded]:
        """Those to train on, and those to validate on."""
        if fold not in self._encoded:
            train, validation = (self.task.encode(predictor, rows) for rows in self.task.folds[fold])
            self._encoded[fold] = train, validation
        return self._encoded[fold]

    def settle(self, training: Training, devices: int) -> Training:
        """Raises whatever can be refused before training, and measures the `auto` settings."""
        predictor = self.untrained(training)
        predictor.record_probes()  # Refuses an architecture that cannot be served in batches.
        train, validation = self.rows(predictor)
        known = len(predictor.model.get_input_embeddings().weight)
        if (last := max(int(column.ids.max()) for column in (*train.columns, *validation.columns))) >= known:
            raise no_embedding(predictor.tokenizer.convert_ids_to_tokens(last), known)
        if (data := self.task.recipe.data).test is not None:
            how_saved = data.model_dump(include={"delimiter", "encoding", "sheet"})
            self.test = self.task.read(predictor.manifest, data.test, how_saved)
        if training.precision == "auto" and not self._bears_16_bits(predictor, train, choose_precision(training)):
            print(f"{self.base.name} is too inexact in 16 bits, so it trains in float32.", file=sys.stderr)
            training = training.with_values({"precision": "float32"})
        if "auto" in (training.batch_size, training.gradient_accumulation):
            self._make_fast(predictor, training, caching=False)
            training = settle_batch(self.task, predictor, train, training, devices)
        self.task.check_passes(int(training.batch_size) // (int(training.gradient_accumulation) * devices))
        return training

    def fit(self, job: Job, callbacks: Sequence[TrainerCallback] = ()) -> None:
        training = job.recipe.training
        predictor = self.untrained(training)
        train, validation = self.rows(predictor, job.fold)
        if job.with_validation:
            train += validation
        steps = total_steps(job.recipe, len(train))
        if more := self.task.begin(predictor, self.task.folds[job.fold][: 1 + job.with_validation]):
            train += more
        repeats = job.is_trial or steps > steps_per_epoch(training, len(train))
        # With several processes, a row goes to another one in each epoch.
        self._make_fast(predictor, training, caching=repeats and training.strategy == "single")
        fit(
            self.task,
            predictor,
            train,
            None if job.with_validation else validation,
            job.recipe,
            job.folder,
            steps,
            _TRIAL_CHECKS if job.is_trial else 1,
            [*job.tracker.callbacks(), *callbacks],
        )

    @torch.no_grad()
    def _bears_16_bits(self, predictor: Predictor, rows: Encoded, dtype: torch.dtype) -> bool:
        """Some models, such as the small Pythias, have values so large that rounding them spoils the loss."""
        if dtype == torch.float32:
            return True
        sample = rows.lengths.argsort()[len(rows) // 2 :][:_SAMPLE_ROWS]

        def rounded(**inputs: Any) -> Any:
            with torch.autocast(predictor.device.type, dtype):
                return predictor.model(**inputs)

        exact, rough = (
            float(self.task.step(predictor, model, rows, sample)[0]) / rows.counts[sample].sum()
            for model in (predictor.model, rounded)
        )
        return math.isclose(exact, rough, rel_tol=0.02, abs_tol=0.05)

    @cached_property
    def _locked_outputs(self) -> LockedOutputs:
        return LockedOutputs()

    def _make_fast(self, predictor: Predictor, training: Training, *, caching: bool) -> None:
        model, dtype = without_peft(predictor.model), choose_precision(training)
        locked, on_cpu = locked_layers(model, training), predictor.device.type == "cpu"
        longest = int(max(column.lengths.max() for rows in self.rows(predictor) for column in rows.columns))
        if unpadded := on_cpu and covers(model) and longest <= PLAIN_ATTENTION_TOKENS:
            leave_out_padding(model, len(locked), first_only=self.task.reads_first_token)
        # Under ZeRO-3 every device has to make as many passes as the others.
        if training.strategy != "zero3":
            self.task.spare_padding = _SPARE_PADDING["unpadded" if unpadded else predictor.device.type]
        if locked:
            hold_still(model, locked)
            if caching:
                self._locked_outputs.attach(model, locked, dtype)
        # DeepSpeed converts the weights itself, and gathers each module's when that module is called.
        if not training.strategy.startswith("zero"):
            speed_up(model, dtype, longest)
