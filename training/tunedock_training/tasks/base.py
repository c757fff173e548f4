"""The half of a task that needs torch: its model, loss, scores, gate rule and part of the report."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Prompts, Training
from tunedock.tasks import get_task
from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.engine.linears import speed_up_linears
from tunedock_serving.predictors import Model, Predictor, predictor_class
from tunedock_serving.predictors.base import Values
from tunedock_serving.protocol import Result
from tunedock_training.data.columns import Row
from tunedock_training.data.roles import Columns
from tunedock_training.data.rows import Rows
from tunedock_training.data.tables import joined_cells
from tunedock_training.evidence.checks import Check
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.evidence.report import Findings, Scores
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.checkpoints import Fits
from tunedock_training.models.tokenization import Encoded, TokenIds
from tunedock_training.tasks.data import TaskData

ROWS_AT_ONCE = 2048
"""Enough rows to find batches of like length, and few enough to keep memory flat."""


class Task[R: Rows](ABC):
    """An instance trains on a recipe's rows. The class methods are for a model that is trained."""

    gate_rows: ClassVar[int]
    """The fewest texts on which the gate can judge a faster precision."""
    gate_takes_bare_texts: ClassVar[bool] = False
    """Whether `package --data` can be a file with no column of labels."""
    has_independent_rows: ClassVar[bool] = False
    """Whether a row's loss does not depend on the others in its batch, as it does with in-batch negatives."""
    reads_first_token = False
    """Whether the model's head reads nothing else of the last layer."""
    spare_padding: float = math.inf
    """A micro-batch is split by length wherever that would save more than this many tokens of padding."""

    def __init__(self, data: TaskData[R]) -> None:
        self.data, self.recipe = data, data.recipe
        self.train, self.validation, self.folds = data.train, data.validation, data.folds
        if not data.refits:
            self.validation = not_learnt(data.validation, data.train)
            self.folds = [(self.train, self.validation)]

    # Fitting

    @abstractmethod
    def untrained(self, base: BaseModel, training: Training) -> Model:
        """It has the weights that will learn, as they start out."""

    def check_micro_batch(self, size: int) -> None:  # noqa: B027
        """Refuses one too small to learn from."""

    @abstractmethod
    def encode(self, model: Model, rows: R) -> Encoded: ...

    def begin(self, model: Model, parts: Sequence[R]) -> Encoded | None:
        """Sets any starting weights that depend on a fit's rows, and may give more rows to learn from."""
        return None

    @abstractmethod
    def step(self, model: Model, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        """The batch's summed loss, and an output for each row. `module` is the model's, perhaps in DDP's wrapper."""

    def in_parts(self, column: TokenIds, batch: NDArray[np.intp], run: Callable[[NDArray[np.intp]], Tensor]) -> Tensor:
        """What `run` gives for each row of the batch."""
        parts = list(group_by_length(column.lengths[batch], self.spare_padding))
        return torch.cat([run(batch[part]) for part in parts])[np.concatenate(parts).argsort()]

    @abstractmethod
    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        """Scores from the outputs of `step`."""

    def selection_metric(self, scores: Scores) -> float:
        """Higher for a better checkpoint or trial. `scores` includes the loss."""
        return -scores["loss"]

    def recency_bonus(self, validation_rows: int) -> float:
        """What the last checkpoint gets over the first in that metric, so that the luck of two rows does not choose."""
        return 0

    # The finished run

    def baseline(self, untrained: Model) -> Scores:
        """What the trained model has to beat. It is not trained afterwards."""
        speed_up_linears(untrained.module)
        return self.validate(untrained)

    def frozen_baseline(self, untrained: Model) -> Scores:
        """The scores of a linear model on the base model's vectors, where that makes sense."""
        return {}

    def conclude(self, model: Model, fits: Fits) -> Findings:
        """Leaves `model` as the finished one."""
        fits.folds[0].load_best(model.module)
        findings = self.describe(model)
        if fits.refitted is not None:
            fits.refitted.load_best(model.module)
        return findings

    def describe(self, model: Model) -> Findings:
        return Findings(self.validate(model))

    def validate(self, model: Model) -> Scores:
        return self.score(reference_predictor(model), self.validation)[0]

    def warn_if_no_better(self, scores: Scores, baseline: Scores) -> list[str]:
        name = next(iter(scores))
        if get_task(self.recipe.task).scores[name].is_worse(baseline[name], scores[name]):
            return []
        return [
            f"This model does no better than its base model: its {name} is {scores[name]:.3f} against "
            f"{baseline[name]:.3f}. Check the columns, add rows, or lower training.learning_rate."
        ]

    def unseen_texts(self, held_out_rows: int) -> list[str]:
        """Texts that were not trained on, for the gate to use beside that many held-out rows."""
        return []

    # A model that was trained elsewhere

    @classmethod
    def recognises(cls, base: BaseModel) -> bool:
        """Whether a published model is evidently for this task."""
        return False

    @classmethod
    def open_published(cls, base: BaseModel, prompts: Prompts | None) -> Model:
        """To be served as it is, and so with all that its own library would apply."""
        raise UserError(f"This task cannot take {base.name} as it is. Name it as base_model in a recipe, and train it.")

    # evaluate, predict and compare

    @classmethod
    @abstractmethod
    def score(cls, predictor: Predictor, rows: R) -> tuple[Scores, Values | None]:
        """Also the predictor's outputs for `rows.texts`, if scoring took those."""

    @classmethod
    def input_reader(cls, predictor: Predictor, path: Path, layout: Layout, column: Columns) -> Callable[[Row], Any]:
        """From a row of a file to what the predictor takes, which is empty for a row with nothing to answer."""
        return lambda row: joined_cells(path, row.line, row.values)

    @classmethod
    @abstractmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        """The columns that `predict` adds to a row. They are the same for every result, even an empty one."""

    @classmethod
    def compare(cls, models: Sequence[Predictor], path: Path, overrides: Mapping[str, Any]) -> Comparison:
        """The file is read as the second model would read it."""
        raise UserError(f"The task {models[0].manifest.task} has no comparison. Run `tunedock evaluate` on each model.")

    # The gate

    @classmethod
    def gate_score(cls, predictor: Predictor, rows: R) -> tuple[Scores, Values | None]:
        """As `score`, but it may take costly scores on a sample, since it runs for every precision."""
        return cls.score(predictor, rows)

    @classmethod
    @abstractmethod
    def check_outputs(cls, manifest: Manifest, exact: Values, outputs: Values) -> Check:
        """Whether a faster precision's outputs are near enough to float32's."""

    @classmethod
    @abstractmethod
    def check_scores(cls, exact: Scores, scores: Scores) -> list[Check]:
        """Whether its scores are."""

    @classmethod
    def label_agreement(cls, manifest: Manifest, first: Values, second: Values) -> float | None:
        return None

    @classmethod
    def release_note(cls, manifest: Manifest) -> str | None:
        """What `package` tells the user about calling the model."""
        return None


def reference_predictor(model: Model) -> Predictor:
    return predictor_class(model.manifest)(model)


def not_learnt[R: Rows](validation: R, train: R) -> R:
    """Rows that are also trained on would flatter the scores. If all are, that is what the recipe asked for."""
    learnt = np.isin(validation.keys, train.keys)
    if learnt.any():
        fate = "which flatters the scores" if learnt.all() else "and are left out of the scores"
        print(f"{learnt.sum()} validation rows are also trained on, {fate}.", file=sys.stderr)
    return validation if learnt.all() or not learnt.any() else validation.take(~learnt)


def run_texts(predictor: Predictor, texts: Sequence[str], **options: Any) -> Values:
    starts = range(0, len(texts), ROWS_AT_ONCE)
    return np.concatenate([predictor.run(texts[start : start + ROWS_AT_ONCE], **options).values for start in starts])
