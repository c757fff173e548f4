"""Whether one classifier is better than another on the same rows."""

import sys
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from tunedock.errors import UserError
from tunedock_serving.predictors import Predictor
from tunedock_serving.predictors.decisions import DecisionRule
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.labels import label_key, list_labels
from tunedock_training.evidence import metrics
from tunedock_training.evidence.bootstrap import difference_intervals
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.tasks.base import run_texts


def compare_classifiers(models: Sequence[Predictor], path: Path, overrides: Mapping[str, Any]) -> Comparison:
    labels = _all_labels(*models)
    multi_label = any(model.manifest.thresholds is not None for model in models)
    layout = models[1].manifest.layout.with_overrides({"multi_label": multi_label, **overrides})
    rows = read_examples(path, layout, labels).rows
    if not multi_label and rows.unlabelled.any():
        print(f"{rows.unlabelled.sum()} rows are out of scope, and are left out.", file=sys.stderr)
        if not (rows := rows.take(~rows.unlabelled)):
            raise UserError(f"Every row of {path} is out of scope. Compare the models on rows that have labels.")
    before, after = (_answers(model, rows, labels) for model in models)

    truth = metrics.true_marks(rows, labels)

    def describe(at: int) -> dict[str, Any]:
        named = (list(compress(labels, marks[at])) for marks in (truth, before, after))
        cells = {key: each if multi_label else each[0] for key, each in zip(("label", "a", "b"), named, strict=True)}
        return cells | {"text": rows.texts[at]}

    scores = [metrics.scores(truth, marks, multi_label=multi_label) for marks in (before, after)]
    intervals, changed = difference_intervals(truth, before, after), (before != after).any(axis=1)
    right = [(marks == truth).all(axis=1) for marks in (before, after)]
    return Comparison(scores, intervals, "macro_f1", rows.lines, changed, describe, right)


def _all_labels(first: Predictor, second: Predictor) -> list[str]:
    """A new model may have gained or lost labels, and may hold them in another order."""
    old, new = ({label_key(label): label for label in model.manifest.labels} for model in (first, second))
    if not old.keys() & new.keys():
        raise UserError(
            f"The models share no label: one has {list_labels(old.values())}, and the other "
            f"{list_labels(new.values())}. Compare two models of the same task."
        )
    return list((old | new).values())


def _answers(model: Predictor, rows: LabelledRows, labels: list[str]) -> metrics.Marks:
    columns = {label_key(label): at for at, label in enumerate(labels)}
    marks = np.zeros((len(rows), len(labels)), dtype=np.bool_)
    own = [columns[label_key(label)] for label in model.manifest.labels]
    marks[:, own] = DecisionRule(model.manifest).decide(run_texts(model, rows.texts))
    return marks
