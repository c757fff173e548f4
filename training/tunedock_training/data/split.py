"""Holding out validation rows."""

import random

import numpy as np
from numpy.typing import NDArray


def hold_out(keys: NDArray[np.uint64], strata: NDArray[np.int64], fraction: float, seed: int) -> NDArray[np.bool_]:
    """Marks `fraction` of each stratum's distinct keys. No key is on both sides, and no stratum is held out whole.

    The choice depends on the keys and the seed, and not on the order of the rows.
    """
    ranks = _scramble(keys, seed)
    order = np.lexsort((ranks, strata))
    held, kept = [], []
    for stratum in np.split(ranks[order], np.flatnonzero(np.diff(strata[order])) + 1):
        distinct = np.unique(stratum)
        held.append(distinct[: max(1, round(fraction * len(distinct)))])
        kept.append(distinct[-1:])
    return np.isin(ranks, np.setdiff1d(np.concatenate(held), np.concatenate(kept)))


def _scramble(keys: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """The keys are hashes already, so a random odd multiplier gives each seed its own order of them."""
    return keys * np.uint64(random.Random(seed).getrandbits(64) | 1)
