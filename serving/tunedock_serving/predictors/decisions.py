"""From a classifier's logits to its probabilities, labels and confidence, by what its manifest says."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunedock.manifest import Manifest
from tunedock_serving.predictors.base import Values


@dataclass(frozen=True)
class DecisionRule:
    manifest: Manifest

    def outputs(self, evidence: Tensor) -> Tensor:
        """Each label's probability and then, if the manifest has a scope, the chance that any fits."""
        logits, nearness = evidence[:, :-1], evidence[:, -1]
        probabilities = logits.softmax(-1) if self.manifest.thresholds is None else logits.sigmoid()
        if (scope := self.manifest.confidence.scope) is None:
            return probabilities
        in_scope = (scope.logit * logits.amax(1) + scope.cosine * nearness + scope.bias).sigmoid()
        return torch.column_stack([probabilities, in_scope])

    def probabilities(self, values: Values) -> Values:
        return values[:, : len(self.manifest.labels)]

    def decide(self, values: Values) -> NDArray[np.bool_]:
        """For each row of outputs, which labels apply."""
        probabilities = self.probabilities(values)
        if self.manifest.thresholds is None:
            return np.asarray(np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1, keepdims=True))
        return probabilities >= np.array(self.manifest.thresholds)

    def confidence(self, values: Values) -> Values:
        """For each row of outputs, the chance that `decide` is right about every label."""
        probabilities, marks, settings = self.probabilities(values), self.decide(values), self.manifest.confidence
        if self.manifest.thresholds is None:
            chance = probabilities.max(axis=1)
        else:
            chance = np.where(marks, probabilities, 1 - probabilities).prod(axis=1)
        # No label is the right answer to a text that fits none.
        in_scope = 1 if settings.scope is None else np.where(marks.any(axis=1), values[:, -1], 1)
        return np.asarray(chance**settings.exponent * in_scope)
