"""How much of the difference between two models is the luck of the rows."""

import numpy as np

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
    return {name: (float(np.percentile(each, 2.5)), float(np.percentile(each, 97.5))) for name, each in parts.items()}
