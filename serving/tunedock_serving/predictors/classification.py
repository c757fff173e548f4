"""One label for each text."""

import torch
from transformers import AutoModelForSequenceClassification

from tunedock_serving.predictors.base import Predictor
from tunedock_serving.protocol import Result


class Classifier(Predictor):
    model_class = AutoModelForSequenceClassification

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.softmax(self.model(**batch).logits.float(), dim=-1)

    def describe(self, values: list[float]) -> Result:
        labels = self.manifest.labels
        return {"label": labels[values.index(max(values))], "scores": dict(zip(labels, values, strict=True))}
