"""The release gate: an archive has to answer as the trained model does."""

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock.release import GateResult

# Merging an adapter only reorders float32 sums. Within this, a label can change only where two were tied.
LARGEST_PROBABILITY_GAP = 1e-3


def judge(trained: NDArray[np.float32], packaged: NDArray[np.float32]) -> GateResult:
    gap = float(np.abs(trained - packaged).max())
    agreement = float(np.mean(trained.argmax(axis=1) == packaged.argmax(axis=1)))
    if not gap <= LARGEST_PROBABILITY_GAP:
        raise UserError(
            f"The archive does not answer as the trained model does: on {len(trained)} rows, {agreement:.1%} of "
            f"labels agree and probabilities differ by up to {gap:.4g}, where the limit is {LARGEST_PROBABILITY_GAP}. "
            "Nothing was written. If the model has an adapter, train it with `method: full`, which needs no merge."
        )
    return GateResult(rows=len(trained), label_agreement=agreement, largest_probability_gap=round(gap, 6))
