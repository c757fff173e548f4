"""How much of the difference between two models is the luck of the rows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tunedock_training.evidence.metrics import Marks, Tally

RESAMPLES = 2000


def difference_intervals(truth: Marks, first: Marks, second: Marks) -> dict[str, tuple[float, float]]:
    """For each score, the 95% interval of `second` minus `first`, from resampling the rows that both answered."""
    # Rows with the same three answers are interchangeable, so it is enough to draw how many of each kind there are.
    packed = np.packbits(np.hstack([truth, first, second]), axis=1)
    kinds = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, examples, counts = np.unique(kinds, return_index=True, return_counts=True)
    truth, first, second = truth[examples], first[examples], second[examples]
    generator, total = np.random.default_rng(0), counts.sum()
    parts: dict[str, list[float]] = {}
    for _ in range(RESAMPLES // 100):
        drawn = generator.multinomial(total, counts / total, size=100).astype(np.float64)
        before, after = (
            {"accuracy": drawn @ (truth == marks).all(axis=1) / total}
            | Tally(drawn @ (truth & marks), drawn @ truth, drawn @ marks).averages()
            for marks in (first, second)
        )
        for name in before:
            parts.setdefault(name, []).extend(after[name] - before[name])
    return _intervals(parts)


def resampled_intervals(
    rows: int, scores: Callable[[int, NDArray[np.intp]], dict[str, float]]
) -> tuple[list[dict[str, float]], dict[str, tuple[float, float]]]:
    """For any scores, which `scores` gives of model 0 or 1 on some rows: both models' on all, and the intervals."""
    generator, parts = np.random.default_rng(0), dict[str, list[float]]()
    for _ in range(RESAMPLES):
        chosen = generator.integers(rows, size=rows)
        before, after = scores(0, chosen), scores(1, chosen)
        for name in before:
            parts.setdefault(name, []).append(after[name] - before[name])
    return [scores(model, np.arange(rows)) for model in (0, 1)], _intervals(parts)


def _intervals(parts: dict[str, list[float]]) -> dict[str, tuple[float, float]]:
    return {name: (float(np.percentile(each, 2.5)), float(np.percentile(each, 97.5))) for name, each in parts.items()}
