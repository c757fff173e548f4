"""The shape of a task."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe, Training
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_serving.protocol import Result
from tunedock_training.base_model import BaseModel
from tunedock_training.fitting.checkpoints import Fits
from tunedock_training.tokenization import Encoded, TokenIds

ROWS_AT_ONCE = 2048
"""Enough rows to find batches of like length, and few enough to keep memory flat."""

LEAST_ROWS = {"classification": 200, "embedding": 50, "generation": 20}
"""For the gate. Fewer labels cannot show half a point. A vector or a text's tokens are many measurements each."""

Scores = dict[str, float]


class Rows(Protocol):
    @property
    def texts(self) -> Sequence[str]:
        """Every text on which two models should be compared."""

    @property
    def keys(self) -> NDArray[np.uint64]:
        """Equal for rows that must not be both trained and validated on."""

    @property
    def lines(self) -> NDArray[np.int64]: ...

    def take(self, which: NDArray[np.bool_]) -> Self: ...

    def __len__(self) -> int: ...


R = TypeVar("R", bound=Rows)


class Task(ABC, Generic[R]):
    """An instance holds a recipe's rows, and trains on them. The class methods are for a model that is trained."""

    train: R
    """What the finished model learns from."""
    validation: R
    """What its scores come from."""
    folds: Sequence[tuple[R, R]]
    """For each fit that is validated, its rows and those held out of it."""
    refits = False
    """Whether the folds only give scores, and a last fit learns from the held-out rows too."""
    layout: Layout
    labels: Sequence[str] = ()
    left_out: Sequence[str]
    """The file's columns of text that are not used."""
    reads_first_token = False
    """Whether the model's head reads nothing else of the last layer."""
    spare_padding: float = math.inf
    """A batch goes through the model in parts, wherever a part would save more than this many tokens of padding."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def untrained(self, base: BaseModel, training: Training) -> Predictor:
        """Its model has the weights that will learn, as they start out."""

    def check_passes(self, rows_in_a_pass: int) -> None:
        """Refuses passes too small to learn from."""

    @abstractmethod
    def encode(self, predictor: Predictor, rows: R) -> Encoded: ...

    def begin(self, predictor: Predictor, parts: Sequence[R]) -> Encoded | None:
        """Sets any starting weights that depend on a fit's rows, and may give more rows to learn from."""
        return None

    @abstractmethod
    def step(self, predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        """The batch's summed loss, and an output for each row. `model` may be a wrapper that shares gradients."""

    def in_parts(self, column: TokenIds, batch: NDArray[np.intp], run: Callable[[NDArray[np.intp]], Tensor]) -> Tensor:
        """What `run` gives for each row of the batch."""
        parts = split_by_length(column.lengths[batch], self.spare_padding)
        return torch.cat([run(batch[part]) for part in parts])[np.concatenate(parts).argsort()]

    @abstractmethod
    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        """Scores from the outputs of `step`."""

    @abstractmethod
    def merit(self, scores: Scores) -> float:
        """Higher for a better checkpoint or trial. `scores` includes the loss."""

    def head_start(self, validation_rows: int) -> float:
        """How much `merit` the last checkpoint gets over the first, so that the luck of two rows does not choose."""
        return 2 / validation_rows

    def baseline(self, untrained: Predictor) -> Scores:
        """What the trained model has to beat."""
        return self.score(untrained, self.validation)[0]

    def frozen_baseline(self, untrained: Predictor) -> Scores:
        """The scores of a linear model on the base model's vectors, where that makes sense."""
        return {}

    def conclude(self, predictor: Predictor, fits: Fits) -> tuple[Scores, dict[str, Any]]:
        """Leaves `predictor` as the finished model. Gives the held-out scores, and this task's part of the report."""
        fits.folds[0].load_best(predictor.model)
        found = self.describe(predictor)
        if fits.refitted is not None:
            fits.refitted.load_best(predictor.model)
        return found

    def describe(self, predictor: Predictor) -> tuple[Scores, dict[str, Any]]:
        return self.score(predictor, self.validation)[0], {}

    def unseen_texts(self, held_out_rows: int) -> list[str]:
        """Texts that were not trained on, for the gate to use beside that many held-out rows."""
        return []

    @abstractmethod
    def saved_rows(self) -> Iterator[dict[str, Any]]:
        """The validation rows, as `read_saved` takes them."""

    @classmethod
    @abstractmethod
    def read_saved(cls, manifest: Manifest, path: Path) -> R: ...

    @classmethod
    @abstractmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> R: ...

    @classmethod
    @abstractmethod
    def score(cls, predictor: Predictor, rows: R) -> tuple[Scores, Values | None]:
        """Also the predictor's outputs for `rows.texts`, if scoring took those."""

    @classmethod
    @abstractmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        """The columns that `predict` adds to a row. They are the same for every result, even an empty one."""


def not_learnt(validation: R, train: R) -> R:
    """Rows that are also trained on would flatter the scores. If all are, that is what the recipe asked for."""
    learnt = np.isin(validation.keys, train.keys)
    if learnt.any():
        fate = "which flatters the scores" if learnt.all() else "and are left out of the scores"
        print(f"{learnt.sum()} validation rows are also trained on, {fate}.", file=sys.stderr)
    return validation if learnt.all() or not learnt.any() else validation.take(~learnt)


def split_by_length(lengths: NDArray[np.intp], spare_padding: float) -> list[NDArray[np.intp]]:
    """Positions in parts of like length. A part is cut where that saves the most padding, until it saves too little."""

    def split(order: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        saved = (lengths[order[-1]] - lengths[order]) * np.arange(1, len(order) + 1)
        cut = int(saved.argmax()) + 1
        return [order] if saved[cut - 1] <= spare_padding else split(order[:cut]) + split(order[cut:])

    return split(lengths.argsort(kind="stable"))


def run_texts(predictor: Predictor, texts: Sequence[str], **options: Any) -> Values:
    starts = range(0, len(texts), ROWS_AT_ONCE)
    return np.concatenate([predictor.run(texts[start : start + ROWS_AT_ONCE], **options).values for start in starts])
