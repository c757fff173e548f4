"""Scores. Truth and predictions are boolean matrices, with a row for each text and a column for each label."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tunedock_training.data.examples import LabelledRows

Marks = NDArray[np.bool_]


class Tally(NamedTuple):
    """Rows by label, along the last axis. A bootstrap has one more axis, for its resamples."""

    hits: NDArray[np.float64]
    true: NDArray[np.float64]
    predicted: NDArray[np.float64]

    @classmethod
    def of(cls, truth: Marks, predicted: Marks) -> Self:
        return cls(*(marks.sum(axis=0, dtype=np.float64) for marks in (truth & predicted, truth, predicted)))

    def precision(self) -> NDArray[np.float64]:
        return self.hits / np.maximum(self.predicted, 1)

    def recall(self) -> NDArray[np.float64]:
        return self.hits / np.maximum(self.true, 1)

    def f1(self) -> NDArray[np.float64]:
        return 2 * self.hits / np.maximum(self.true + self.predicted, 1)

    def averages(self) -> dict[str, NDArray[np.float64]]:
        """Macro F1 averages over labels that are true or predicted for some row, and macro recall over true ones."""
        either = self.true + self.predicted
        return {
            "macro_f1": self.f1().sum(axis=-1) / np.maximum((either > 0).sum(axis=-1), 1),
            "macro_recall": self.recall().sum(axis=-1) / np.maximum((self.true > 0).sum(axis=-1), 1),
            "micro_f1": 2 * self.hits.sum(axis=-1) / np.maximum(either.sum(axis=-1), 1),
        }


def combination_marks(rows: LabelledRows, labels: Sequence[str]) -> Marks:
    """A row of marks for each of `rows.combinations`."""
    return np.array([[label in each for label in labels] for each in rows.combinations], dtype=np.bool_)


def true_marks(rows: LabelledRows, labels: Sequence[str]) -> Marks:
    return combination_marks(rows, labels)[rows.combination]


def top_marks(outputs: NDArray[np.float32]) -> Marks:
    return np.asarray(np.arange(outputs.shape[1]) == outputs.argmax(axis=1, keepdims=True))


def scores(truth: Marks, predicted: Marks, *, multi_label: bool) -> dict[str, float]:
    """Accuracy is the share of rows with all labels right. With one label each, micro F1 would only repeat it."""
    averages = Tally.of(truth, predicted).averages()
    return {"accuracy": float((truth == predicted).all(axis=1).mean())} | {
        name: float(value) for name, value in averages.items() if multi_label or name != "micro_f1"
    }
