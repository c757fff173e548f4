"""What a classifier's report says of its answers."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from tunedock_training.evidence.charts import Chart, line_chart
from tunedock_training.evidence.metrics import Marks, Tally
from tunedock_training.evidence.report import Findings
from tunedock_training.tasks.classification.scoring import Answers

_MISTAKES = 25
_LARGEST_MATRIX = 100
_TITLES = {
    "share_answered": "Share answered",
    "answered_accuracy": "Accuracy of those answered",
    "out_of_scope_recall": "Out of scope, caught",
    "in_scope_accuracy": "In scope, answered rightly",
    "out_of_scope_auroc": "Out of scope, AUROC",
}


def describe_answers(answers: Answers, warnings: list[str]) -> Findings:
    titles = _TITLES | ({"accuracy": "All labels right"} if answers.multi_label else {})
    section = Path(__file__).with_name("report_section.html")
    return Findings(answers.scores(), section, _details(answers), warnings, titles, "majority baseline")


def _details(answers: Answers) -> dict[str, Any]:
    truth, predicted = answers.truth[answers.in_scope], answers.predicted[answers.in_scope]
    tally, right = Tally.of(truth, predicted), answers.right[answers.in_scope]
    bins, error = calibration(answers.confidence, answers.right)
    reliable = [(given, right) for given, right, size in bins if size >= 5]
    return {
        "accuracy_range": binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson"),
        "multi_label": answers.multi_label,
        "tally": tally,
        "precision": tally.precision(),
        "recall": tally.recall(),
        "f1": tally.f1(),
        "confusion": None if answers.multi_label else _confusion(truth, predicted),
        "bins": bins,
        "calibration_error": error,
        "reliability": line_chart(
            "How often it is right", "confidence", {"this model": reliable, "perfect": [(0, 0), (1, 1)]}
        ),
        "coverage": _coverage(answers),
        "mistakes": _mistakes(answers),
    }


def _coverage(answers: Answers) -> Chart:
    right = answers.right[np.argsort(-answers.confidence, kind="stable")]
    counts = np.unique(np.linspace(0, len(right), 21).round().astype(int).clip(min=1))
    points = [(count / len(right), float(right[:count].mean())) for count in counts.tolist()]
    return line_chart("Accuracy of the most confident answers", "share answered", {"accuracy": points})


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


def _mistakes(answers: Answers) -> dict[str, Any]:
    """The wrong rows, by how sure the model was of its worst error in each."""
    manifest, rows, truth, probabilities, predicted, _ = answers
    wrong = np.flatnonzero((truth != predicted).any(axis=1))
    sureness = np.where(predicted & ~truth, probabilities, 0).max(axis=1)[wrong]
    # A row that only lacks a label comes after those with a wrong one, the lowest probability first.
    missed = np.where(truth & ~predicted, probabilities, 1).min(axis=1)[wrong]
    shown = []
    for index in wrong[np.lexsort((missed, -sureness))[:_MISTAKES]].tolist():
        scored = list(zip(manifest.labels, probabilities[index].tolist(), strict=True))
        shown.append(
            {
                "line": rows.lines[index],
                "text": rows.texts[index],
                "true": [scored[at] for at in np.flatnonzero(truth[index])],
                "predicted": [scored[at] for at in np.flatnonzero(predicted[index])],
            }
        )
    return {"count": len(wrong), "shown": shown}
