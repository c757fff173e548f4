"""From which probability each label of a multi-label model applies."""

import numpy as np
from numpy.typing import NDArray

from tunedock_training.evidence.metrics import Marks

# With fewer positive rows, a label's own best threshold is mostly noise.
_FEWEST_POSITIVES = 10


def tune_thresholds(truth: Marks, probabilities: NDArray[np.float32]) -> list[float]:
    """Each label's threshold of best F1. Rare labels share the one that is best for all labels together."""
    shared = _best_threshold(truth.ravel(), probabilities.ravel()) if truth.any() else 0.5
    return [
        _best_threshold(marks, values) if marks.sum() >= _FEWEST_POSITIVES else shared
        for marks, values in zip(truth.T, probabilities.T, strict=True)
    ]


def _best_threshold(marks: Marks, values: NDArray[np.float32]) -> float:
    """Halfway between two rows, so that rounding in a faster precision moves neither across it."""
    order = np.argsort(-values)
    above = values[order].astype(np.float64)
    below = np.append(above[1:], 0.0)
    f1 = 2 * np.cumsum(marks[order]) / (np.arange(1, len(order) + 1) + marks.sum())
    best = np.argmax(np.where(above > below, f1, -1))
    return float((above[best] + below[best]) / 2)
