"""Holding out validation rows."""

import random

import numpy as np
from numpy.typing import NDArray

_USUAL_FRACTION = 0.1


def hold_out(
    keys: NDArray[np.uint64], strata: NDArray[np.int64], fraction: float | None, seed: int
) -> NDArray[np.bool_]:
    """Marks `fraction` of each stratum's distinct keys. No key is on both sides, and no stratum is held out whole.

    The choice depends on the keys and the seed, and not on the order of the rows.
    """
    ranks = _scramble(keys, seed)
    order = np.lexsort((ranks, strata))
    held, kept = [], []
    for stratum in np.split(ranks[order], np.flatnonzero(np.diff(strata[order])) + 1):
        distinct = np.unique(stratum)
        held.append(distinct[: max(1, round((fraction or _USUAL_FRACTION) * len(distinct)))])
        kept.append(distinct[-1:])
    return np.isin(ranks, np.setdiff1d(np.concatenate(held), np.concatenate(kept)))


def deal_folds(keys: NDArray[np.uint64], strata: NDArray[np.int64], count: int, seed: int) -> NDArray[np.intp]:
    """Each row's fold. Distinct keys are dealt out in turn, a stratum at a time, whatever the order of the rows."""
    ranks, which = np.unique(_scramble(keys, seed), return_inverse=True)
    lowest = np.full(len(ranks), strata.max())
    np.minimum.at(lowest, which, strata)
    return np.asarray(np.lexsort((ranks, lowest)).argsort()[which] % count)


def _scramble(keys: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """The keys are hashes already, so a random odd multiplier gives each seed its own order of them."""
    return keys * np.uint64(random.Random(seed).getrandbits(64) | 1)
