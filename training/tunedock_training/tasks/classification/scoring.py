"""A classifier's scores on labelled rows, some of which may be out of scope."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from tunedock.manifest import Manifest
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.decisions import DecisionRule
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence import metrics


class Answers(NamedTuple):
    """What a model made of labelled rows."""

    manifest: Manifest
    rows: LabelledRows
    truth: metrics.Marks
    probabilities: Values
    predicted: metrics.Marks
    confidence: Values

    @classmethod
    def of(cls, manifest: Manifest, rows: LabelledRows, outputs: Values) -> Self:
        rule, truth = DecisionRule(manifest), metrics.true_marks(rows, manifest.labels)
        return cls(manifest, rows, truth, rule.probabilities(outputs), rule.decide(outputs), rule.confidence(outputs))

    @property
    def multi_label(self) -> bool:
        return self.manifest.thresholds is not None

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray((self.truth == self.predicted).all(axis=1))

    @property
    def in_scope(self) -> NDArray[np.bool_]:
        """A model of several labels can rightly answer with none, so for it every row is."""
        return np.asarray(self.truth.any(axis=1) | self.multi_label)

    def scores(self) -> dict[str, float]:
        inside, least = self.in_scope, self.manifest.confidence.abstain_below
        found: dict[str, float] = {}
        if inside.any():
            found |= metrics.scores(self.truth[inside], self.predicted[inside], multi_label=self.multi_label)
        answered = self.confidence >= (0.5 if least is None else least)
        if least is not None:
            found["share_answered"] = float(answered.mean())
            if answered.any():
                found["answered_accuracy"] = float(self.right[answered].mean())
        if not inside.all():
            found["out_of_scope_recall"] = float(1 - answered[~inside].mean())
            if count := int(inside.sum()):
                found["in_scope_accuracy"] = float((self.right & answered)[inside].mean())
                wins = rankdata(self.confidence)[inside].sum() - count * (count + 1) / 2
                found["out_of_scope_auroc"] = float(wins / count / (len(inside) - count))
        return found
