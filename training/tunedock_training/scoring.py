"""Running a predictor over labelled rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunedock_serving.predictors.base import Predictor
from tunedock_training.data.examples import Example
from tunedock_training.tasks import classification

ROWS_AT_ONCE = 2048
"""Enough rows to find batches of like length, and few enough to keep memory flat."""


def run_texts(predictor: Predictor, texts: Sequence[str]) -> NDArray[np.float32]:
    starts = range(0, len(texts), ROWS_AT_ONCE)
    return np.concatenate([predictor.run(texts[start : start + ROWS_AT_ONCE]).values for start in starts])


def score_rows(predictor: Predictor, rows: Sequence[Example]) -> tuple[dict[str, float], NDArray[np.float32]]:
    outputs = run_texts(predictor, [row.text for row in rows])
    return classification.scores(classification.targets(rows, predictor.manifest.labels), outputs), outputs
