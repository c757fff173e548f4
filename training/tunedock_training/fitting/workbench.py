"""A recipe's rows and base model, made ready once for any number of fits in this process."""

import math
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, set_seed

from tunedock.errors import UserError
from tunedock.recipe import Recipe, Training
from tunedock_serving.engine.architectures import is_bert_style
from tunedock_serving.predictors import Model
from tunedock_training.data.rows import Rows
from tunedock_training.fitting.frozen_layers import FrozenOutputs, disable_dropout
from tunedock_training.fitting.memory import settle_batch, suited_to_size
from tunedock_training.fitting.schedule import steps_per_epoch, total_steps
from tunedock_training.fitting.speed import EAGER_ATTENTION_TOKENS, speed_up
from tunedock_training.fitting.trainer import fit
from tunedock_training.fitting.unpadded import leave_out_padding
from tunedock_training.fitting.zero import hand_over
from tunedock_training.models.base_model import fetch_base_model
from tunedock_training.models.methods import frozen_layers, without_peft
from tunedock_training.models.precision import choose_precision
from tunedock_training.models.tokenization import Encoded, no_embedding
from tunedock_training.tasks.base import Task, reference_predictor
from tunedock_training.tasks.registry import data_class, training_class

_TRIAL_CHECKS = 3
_SAMPLE_ROWS = 4
# The padding that costs as much as one more forward pass. When the linear layers run unpadded, only attention pays.
_SPARE_PADDING = {"cpu": 64, "unpadded": 512, "cuda": 2048}


class Workbench:
    def __init__(self, recipe: Recipe) -> None:
        self.task: Task[Any] = training_class(recipe.task)(data_class(recipe.task)(recipe))
        if not self.task.validation:
            raise UserError(f"{recipe.data.train} has too few different texts to hold any out. Add rows.")
        self.base = fetch_base_model(recipe.base_model, recipe.revision)
        self._encoded: dict[int, tuple[Encoded, Encoded]] = {}
        self.test: Rows | None = None

    def untrained(self, training: Training) -> Model:
        set_seed(training.seed)
        return self.task.untrained(self.base, training)

    def rows(self, model: Model, fold: int = 0) -> tuple[Encoded, Encoded]:
        """Those to train on, and those to validate on."""
        if fold not in self._encoded:
            train, validation = (self.task.encode(model, rows) for rows in self.task.folds[fold])
            self._encoded[fold] = train, validation
        return self._encoded[fold]

    def settle(self, training: Training, devices: int) -> Training:
        """Raises whatever can be refused before training, and measures the `auto` settings."""
        model = self.untrained(training)
        reference_predictor(model).record_probes()  # Refuses an architecture that cannot be served in batches.
        train, validation = self.rows(model)
        known = len(model.module.get_input_embeddings().weight)
        if (last := max(int(column.ids.max()) for column in (*train.columns, *validation.columns))) >= known:
            raise no_embedding(model.tokenizer.convert_ids_to_tokens(last), known)
        if (data := self.task.recipe.data).test is not None:
            how_saved = data.model_dump(include={"delimiter", "encoding", "sheet"})
            self.test = self.task.data.read(model.manifest, data.test, how_saved)
        if training.precision == "auto" and not self._is_stable_in_16_bits(model, train, choose_precision(training)):
            print(f"{self.base.name} is too inexact in 16 bits, so it trains in float32.", file=sys.stderr)
            training = training.with_values({"precision": "float32"})
        training = suited_to_size(model, training)
        if "auto" in (training.batch_size, training.gradient_accumulation):
            self._make_fast(model, training, caching=False)
            training = settle_batch(self.task, model, train, training, devices)
        self.task.check_micro_batch(int(training.batch_size) // (int(training.gradient_accumulation) * devices))
        return training

    def fit(
        self,
        recipe: Recipe,
        folder: Path,
        callbacks: Sequence[TrainerCallback],
        *,
        is_trial: bool,
        fold: int,
        with_validation: bool,
    ) -> None:
        """`recipe` may differ from this one's in its `training`."""
        training = recipe.training
        model = self.untrained(training)
        train, validation = self.rows(model, fold)
        if with_validation:
            train += validation
        steps = total_steps(recipe, len(train), long_texts=self.task.data.has_long_texts)
        if more := self.task.begin(model, self.task.folds[fold][: 1 + with_validation]):
            train += more
        repeats = is_trial or steps > steps_per_epoch(training, len(train))
        # With several processes, a row goes to another one in each epoch.
        self._make_fast(model, training, caching=repeats and training.strategy == "single")
        if training.strategy.startswith("zero"):
            hand_over(without_peft(model.module), training, choose_precision(training))
        fit(
            self.task,
            model,
            train,
            None if with_validation else validation,
            recipe,
            folder,
            steps,
            _TRIAL_CHECKS if is_trial else 1,
            callbacks,
        )

    @torch.no_grad()
    def _is_stable_in_16_bits(self, model: Model, rows: Encoded, dtype: torch.dtype) -> bool:
        """Some models, such as the small Pythias, have values so large that rounding them spoils the loss."""
        if dtype == torch.float32:
            return True
        sample = rows.lengths.argsort()[len(rows) // 2 :][:_SAMPLE_ROWS]

        def rounded(**inputs: Any) -> Any:
            with torch.autocast(model.device.type, dtype):
                return model.module(**inputs)

        exact, rough = (
            float(self.task.step(model, module, rows, sample)[0]) / rows.counts[sample].sum()
            for module in (model.module, rounded)
        )
        return math.isclose(exact, rough, rel_tol=0.02, abs_tol=0.05)

    @cached_property
    def _frozen_outputs(self) -> FrozenOutputs:
        return FrozenOutputs()

    def _make_fast(self, model: Model, training: Training, *, caching: bool) -> None:
        module, dtype = without_peft(model.module), choose_precision(training)
        frozen, on_cpu = frozen_layers(module, training), model.device.type == "cpu"
        longest = int(max(column.lengths.max() for rows in self.rows(model) for column in rows.columns))
        if unpadded := on_cpu and is_bert_style(module) and longest <= EAGER_ATTENTION_TOKENS:
            leave_out_padding(module, len(frozen), cls_only=self.task.reads_first_token)
        # Under ZeRO-3 every device has to make as many forward passes as the others.
        if training.strategy != "zero3":
            self.task.spare_padding = _SPARE_PADDING["unpadded" if unpadded else model.device.type]
        if frozen:
            disable_dropout(module, frozen)
            if caching:
                self._frozen_outputs.attach(module, frozen, dtype)
        # DeepSpeed gathers each module's weights when that module is called.
        if not training.strategy.startswith("zero"):
            speed_up(module, dtype, longest)
