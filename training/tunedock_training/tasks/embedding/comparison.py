"""Whether one embedder is better than another on the same pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence import similarity
from tunedock_training.evidence.bootstrap import resampled_intervals
from tunedock_training.evidence.comparison import Comparison

_LEAST_CHANGE = 1e-3


def compare_embedders(vectors: Sequence[NDArray[np.float32]], targets: NDArray[Any], rows: TextRows) -> Comparison:
    """A row has a cosine if it has a similarity, and otherwise the rank of its pair."""
    is_ranked = rows.similarities is None
    figures: list[NDArray[Any]] = [
        similarity.ranks(each, targets) if is_ranked else similarity.cosines_of(each) for each in vectors
    ]

    def scores(model: int, chosen: NDArray[np.intp]) -> dict[str, float]:
        own = figures[model][chosen]
        return similarity.rank_scores(own) if is_ranked else similarity.correlations(own, targets[chosen])

    def describe(at: int) -> dict[str, Any]:
        before, after = (f"rank {each[at]}" if is_ranked else f"{each[at]:.3f}" for each in figures)
        wanted = {} if is_ranked else {"similarity": float(targets[at])}
        return wanted | {"a": before, "b": after, **{role: rows.columns[role][at] for role in ("text", "pair")}}

    whole, intervals = resampled_intervals(len(rows), scores)
    changed, right = np.abs(figures[0] - figures[1]) > _LEAST_CHANGE, [each == 1 for each in figures]
    return Comparison(
        whole, intervals, next(iter(intervals)), rows.lines, changed, describe, right if is_ranked else None
    )
