"""What a classifier's report says of its answers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunedock.manifest import Manifest
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence.charts import line_chart
from tunedock_training.evidence.metrics import Marks, Tally, true_marks

_MISTAKES = 25
_LARGEST_MATRIX = 100


class Answers(NamedTuple):
    """What a model made of labelled rows."""

    rows: LabelledRows
    probabilities: NDArray[np.float32]
    predicted: Marks


def describe_answers(manifest: Manifest, answers: Answers) -> dict[str, Any]:
    labels, multi_label = manifest.labels, manifest.thresholds is not None
    truth = true_marks(answers.rows, labels)
    tally = Tally.of(truth, answers.predicted)
    # A classifier of one label is judged on the label that it chose, and any other on every label.
    judged = np.ones_like(truth) if multi_label else answers.predicted
    bins, error = calibration(answers.probabilities[judged], truth[judged])
    reliable = [(given, right) for given, right, size in bins if size >= 5]
    return {
        "tally": tally,
        "precision": tally.precision(),
        "recall": tally.recall(),
        "f1": tally.f1(),
        "confusion": None if multi_label else _confusion(truth, answers.predicted),
        "bins": bins,
        "calibration_error": error,
        "reliability": line_chart(
            "How often it is right", "probability given", {"this model": reliable, "perfect": [(0, 0), (1, 1)]}
        ),
        "mistakes": _mistakes(answers, truth, labels),
    }


def calibration(given: NDArray[np.float32], right: Marks) -> tuple[list[tuple[float, float, int]], float]:
    """For each tenth of probability in use: its mean, the share that is right, and its size. Then the mean gap."""
    tenths = np.minimum((given * 10).astype(int), 9)
    groups = (tenths == tenth for tenth in np.unique(tenths))
    bins = [(float(given[group].mean()), float(right[group].mean()), int(group.sum())) for group in groups]
    return bins, sum(abs(mean - share) * size for mean, share, size in bins) / len(given)


def _confusion(truth: Marks, predicted: Marks) -> dict[str, Any]:
    size = truth.shape[1]
    cells, counts = np.unique(truth.argmax(axis=1) * size + predicted.argmax(axis=1), return_counts=True)
    found = {divmod(cell, size): count for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)}
    wrong = sorted((pair for pair in found if pair[0] != pair[1]), key=found.__getitem__, reverse=True)
    return {"counts": found, "commonest": wrong[:15], "drawn": size <= _LARGEST_MATRIX}


def _mistakes(answers: Answers, truth: Marks, labels: list[str]) -> dict[str, Any]:
    """The wrong rows, by how sure the model was of its worst error in each."""
    rows, probabilities, predicted = answers
    wrong = np.flatnonzero((truth != predicted).any(axis=1))
    sureness = np.where(predicted & ~truth, probabilities, 0).max(axis=1)[wrong]
    # A row that only lacks a label comes after those with a wrong one, the lowest probability first.
    missed = np.where(truth & ~predicted, probabilities, 1).min(axis=1)[wrong]
    shown = []
    for index in wrong[np.lexsort((missed, -sureness))[:_MISTAKES]].tolist():
        scored = list(zip(labels, probabilities[index].tolist(), strict=True))
        shown.append(
            {
                "line": rows.lines[index],
                "text": rows.texts[index],
                "true": [scored[at] for at in np.flatnonzero(truth[index])],
                "predicted": [scored[at] for at in np.flatnonzero(predicted[index])],
            }
        )
    return {"count": len(wrong), "shown": shown}
