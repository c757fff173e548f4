"""One label for each text, or with thresholds, any number of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoModelForSequenceClassification

from tunedock.manifest import Manifest
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_backbone, load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.predictors.pooling import pool
from tunedock_serving.protocol import Result


class Classifier(EncodingPredictor):
    """A text's outputs are each label's probability and then, if the manifest has a scope, the chance that any fits."""

    model_class = AutoModelForSequenceClassification
    head: CosineHead | None = None
    """If set, `model` is a bare backbone. Otherwise it has transformers' own head."""

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Self:
        if manifest.pooling is not None:
            classifier = cls(load_backbone(weights or folder), load_tokenizer(folder), manifest, device)
            classifier.head = CosineHead.load(folder)
            return classifier
        model, absent = load_weights(cls.model_class, weights or folder, config=load_config(folder))
        # An adapter brings the head.
        if weights is None:
            require_all(absent, folder)
        return cls(model, load_tokenizer(folder), manifest, device)

    def save_extras(self, folder: Path) -> None:
        if self.head is not None:
            self.head.save(folder)

    def vectors(self, batch: Mapping[str, Tensor]) -> Tensor:
        """What a cosine head reads."""
        states = self.model(**batch).last_hidden_state.float()
        return pool(self.manifest.pooling or "mean", states, batch["attention_mask"])

    def evidence(self, batch: Mapping[str, Tensor]) -> Tensor:
        """For each text, its logits and then its nearness to the labels, or 0 if the head has no such thing."""
        if self.head is None:
            return pad(self.model(**batch).logits.float(), (0, 1))
        return self._pooled_evidence(self.vectors(batch))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        return self.outputs(self.evidence(batch))

    def fast_pooling(self) -> Pooling | None:
        mode = self.manifest.pooling or "cls"
        return mode if mode == "cls" or mode == "mean" else None

    def finish(self, pooled: Tensor) -> Tensor:
        return self.outputs(self._pooled_evidence(pooled))

    def _pooled_evidence(self, pooled: Tensor) -> Tensor:
        if self.head is not None:
            head = self.head if self.head.bias.device == pooled.device else self.head.to(pooled.device)
            return torch.column_stack([head(pooled), head.nearness(pooled)])
        if self.model.config.model_type == "distilbert":
            pooled = self.model.pre_classifier(pooled).relu()
        else:
            # These heads pick the first token out of a whole text themselves.
            pooled = pooled[:, None]
            if (pooler := getattr(self.model.base_model, "pooler", None)) is not None:
                pooled = pooler(pooled)
        return pad(self.model.classifier(pooled), (0, 1))

    def outputs(self, evidence: Tensor) -> Tensor:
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

    def describe(self, values: Values, tokens: list[int]) -> list[Result]:
        labels, least = self.manifest.labels, self.manifest.confidence.abstain_below
        several = self.manifest.thresholds is not None
        answers = ([labels[at] for at in row.nonzero()[0]] for row in self.decide(values))
        return [
            ({"labels": answer} if several else {"label": answer[0]})
            | {"confidence": confidence, "scores": dict(zip(labels, row, strict=False))}
            | ({} if least is None else {"abstained": confidence < least})
            for answer, confidence, row in zip(answers, self.confidence(values).tolist(), values.tolist(), strict=True)
        ]
