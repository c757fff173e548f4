"""An embedder's scores, from vectors of unit length: rows by texts by numbers."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import pearsonr, spearmanr

# Each text is ranked against this many rows, so that time grows with the file and not with its square.
RANKED_TOGETHER = 2000


def cosines_of(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.asarray((vectors[:, 0] * vectors[:, 1]).sum(axis=1, dtype=np.float64))


def correlations(cosines: NDArray[np.float64], similarities: NDArray[np.float64]) -> dict[str, float]:
    if not np.ptp(cosines) or not np.ptp(similarities):
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": float(spearmanr(cosines, similarities)[0]),
        "pearson": float(pearsonr(cosines, similarities)[0]),
    }


def ranks(vectors: NDArray[np.float32], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each text's pair comes among the other rows' pairs and the negatives. `keys` are equal for equal texts."""
    places = []
    for block in np.array_split(np.arange(len(keys)), -(-len(keys) // RANKED_TOGETHER)):
        distinct, first, which = np.unique(keys[block, 1:].ravel(), return_index=True, return_inverse=True)
        cosines = vectors[block, 0] @ vectors[block, 1:].reshape(-1, vectors.shape[2])[first].T
        own = which.reshape(len(block), -1)[:, 0]
        # A text that is on several rows has several right answers, and none of them counts against another.
        _, texts = np.unique(keys[block, 0], return_inverse=True)
        right = np.zeros((texts.max() + 1, len(distinct)), np.bool_)
        right[texts, own] = True
        places.append(1 + ((cosines >= cosines[np.arange(len(block)), own, None]) & ~right[texts]).sum(axis=1))
    return np.concatenate(places)


def rank_scores(places: NDArray[np.int64]) -> dict[str, float]:
    return {"mrr": float(np.mean(1 / places)), "recall_at_1": float(np.mean(places == 1))}
