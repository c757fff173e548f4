"""One label for each text, or with thresholds, any number of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import AutoModelForSequenceClassification

from tunedock.manifest import Manifest
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_serving.predictors.decisions import DecisionRule
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_backbone, load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.predictors.model import Model
from tunedock_serving.predictors.pooling import pool
from tunedock_serving.protocol import Result


class Classifier(EncodingPredictor):
    """Its model is a bare backbone with a `CosineHead`, or has transformers' own head inside it."""

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Model:
        if manifest.pooling is not None:
            return Model(
                load_backbone(weights or folder), load_tokenizer(folder), manifest, CosineHead.load(folder), device
            )
        module, absent = load_weights(AutoModelForSequenceClassification, weights or folder, config=load_config(folder))
        # An adapter brings the head.
        if weights is None:
            require_all(absent, folder)
        return Model(module, load_tokenizer(folder), manifest, device=device)

    def vectors(self, module: Any, batch: Mapping[str, Tensor]) -> Tensor:
        """What a cosine head reads."""
        return pool(self.manifest.pooling or "mean", module(**batch).last_hidden_state.float(), batch["attention_mask"])

    def evidence(self, module: Any, batch: Mapping[str, Tensor]) -> Tensor:
        """For each text, its logits and then its highest cosine with a label's mean, or 0 if the head has no means."""
        if self.head is None:
            return pad(module(**batch).logits.float(), (0, 1))
        return self._pooled_evidence(self.vectors(module, batch))

    def forward(self, module: Any, batch: dict[str, Tensor]) -> Tensor:
        return DecisionRule(self.manifest).outputs(self.evidence(module, batch))

    @classmethod
    def fast_pooling(cls, model: Model) -> Pooling | None:
        mode = model.manifest.pooling or getattr(model.module.config, "classifier_pooling", "cls")
        return mode if mode == "cls" or mode == "mean" else None

    def head_after_pooling(self, model: Model) -> Any:
        return model.head or sequence_classification_head(model.module)

    def finish(self, pooled: Tensor) -> Tensor:
        return DecisionRule(self.manifest).outputs(self._pooled_evidence(pooled))

    def _pooled_evidence(self, pooled: Tensor) -> Tensor:
        if isinstance(self.head, CosineHead):
            return torch.column_stack([self.head(pooled), self.head.nearness(pooled)])
        return pad(self.head(pooled), (0, 1))

    def describe(self, values: Values, tokens: list[int]) -> list[Result]:
        labels, least = self.manifest.labels, self.manifest.confidence.abstain_below
        several, rule = self.manifest.thresholds is not None, DecisionRule(self.manifest)
        answers = ([labels[at] for at in row.nonzero()[0]] for row in rule.decide(values))
        return [
            ({"labels": answer} if several else {"label": answer[0]})
            | {"confidence": confidence, "scores": dict(zip(labels, row, strict=False))}
            | ({} if least is None else {"abstained": confidence < least})
            for answer, confidence, row in zip(answers, rule.confidence(values).tolist(), values.tolist(), strict=True)
        ]


def sequence_classification_head(module: Any) -> nn.Module:
    """The layers of transformers' classifier that lead from the pooled state to the logits."""
    if module.config.model_type == "distilbert":
        return nn.Sequential(module.pre_classifier, nn.ReLU(), module.classifier)
    if module.config.model_type == "modernbert":
        return nn.Sequential(module.head, module.classifier)
    # These pick the first token out of a whole text themselves.
    pooler = getattr(module.base_model, "pooler", None) or nn.Identity()
    return nn.Sequential(nn.Unflatten(1, (1, -1)), pooler, module.classifier)
