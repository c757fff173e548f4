"""Running a predictor over labelled rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tunedock.errors import UserError
from tunedock_serving.predictors.base import Predictor
from tunedock_serving.predictors.classification import Classifier
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence import metrics

ROWS_AT_ONCE = 2048
"""Enough rows to find batches of like length, and few enough to keep memory flat."""


def run_texts(predictor: Predictor, texts: Sequence[str]) -> NDArray[np.float32]:
    starts = range(0, len(texts), ROWS_AT_ONCE)
    return np.concatenate([predictor.run(texts[start : start + ROWS_AT_ONCE]).values for start in starts])


def score_rows(predictor: Predictor, rows: LabelledRows) -> tuple[dict[str, float], NDArray[np.float32]]:
    if predictor.manifest.thresholds is None and any(len(labels) != 1 for labels in rows.combinations):
        raise UserError("The file has rows with several labels or none, and the model gives exactly one. Correct them.")
    outputs = run_texts(predictor, rows.texts)
    return score_outputs(predictor, rows, outputs), outputs


def score_outputs(predictor: Predictor, rows: LabelledRows, outputs: NDArray[np.float32]) -> dict[str, float]:
    manifest = predictor.manifest
    truth = metrics.true_marks(rows, manifest.labels)
    return metrics.scores(truth, decide(predictor, outputs), multi_label=manifest.thresholds is not None)


def decide(predictor: Predictor, outputs: NDArray[np.float32]) -> metrics.Marks:
    return cast(Classifier, predictor).decide(outputs)
