"""One label for each text, or with thresholds, any number of them."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification

from tunedock.manifest import Manifest
from tunedock_serving.engine.encoder import Pooling
from tunedock_serving.predictors.encoding import EncodingPredictor
from tunedock_serving.predictors.loading import load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.protocol import Result


class Classifier(EncodingPredictor):
    model_class = AutoModelForSequenceClassification

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, device: str | None = None, weights: Path | None = None) -> Self:
        model, absent = load_weights(cls.model_class, weights or folder, config=load_config(folder))
        # An adapter brings the head.
        if weights is None:
            require_all(absent, folder)
        return cls(model, load_tokenizer(folder), manifest, device)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self._probabilities(self.model(**batch).logits.float())

    def fast_pooling(self) -> Pooling:
        return "cls"

    def finish(self, pooled: torch.Tensor) -> torch.Tensor:
        if self.model.config.model_type == "distilbert":
            pooled = self.model.pre_classifier(pooled).relu()
        else:
            # These heads pick the first token out of a whole text themselves.
            pooled = pooled[:, None]
            if (pooler := getattr(self.model.base_model, "pooler", None)) is not None:
                pooled = pooler(pooled)
        return self._probabilities(self.model.classifier(pooled))

    def _probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        return torch.softmax(logits, dim=-1) if self.manifest.thresholds is None else torch.sigmoid(logits)

    def decide(self, values: NDArray[np.float32]) -> NDArray[np.bool_]:
        """For each row of probabilities, which labels apply."""
        if self.manifest.thresholds is None:
            return np.asarray(np.arange(values.shape[1]) == values.argmax(axis=1, keepdims=True))
        return values >= np.array(self.manifest.thresholds)

    def describe(self, values: list[float], tokens: int) -> Result:
        labels, thresholds = self.manifest.labels, self.manifest.thresholds
        scores = dict(zip(labels, values, strict=True))
        if thresholds is None:
            return {"label": labels[values.index(max(values))], "scores": scores}
        chosen = [label for label, least in zip(labels, thresholds, strict=True) if scores[label] >= least]
        return {"labels": chosen, "scores": scores}
