"""Classification: its model, its loss and its scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tunedock.errors import UserError
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_config, load_weights
from tunedock_training.base_model import BaseModel
from tunedock_training.data.dataset import Dataset
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.labels import label_key
from tunedock_training.evidence import metrics
from tunedock_training.evidence.thresholds import tune_thresholds


def new_model(base: BaseModel, dataset: Dataset) -> tuple[Any, list[str]]:
    """A model for these labels, and its random weights. A base that has the same labels keeps its head and order."""
    config, labels, multi_label = load_config(base.folder), dataset.labels, dataset.source.multi_label
    names = {label_key(label): label for label in labels}
    inherited = [label_key(label) for label in model_labels(config)]
    keeps_head = sorted(inherited) == sorted(names)
    config.id2label = dict(enumerate([names[key] for key in inherited] if keeps_head else labels))
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.problem_type = "multi_label_classification" if multi_label else "single_label_classification"
    model, new_weights = load_weights(Classifier.model_class, base.folder, config=config)
    if not keeps_head:
        # A head of the right size for other labels would start out confidently wrong.
        backbone = set(model.base_model.modules())
        output = [each for each in model.modules() if isinstance(each, nn.Linear) and each not in backbone][-1]
        nn.init.normal_(output.weight, std=0.02)
        if output.bias is not None:
            # Most labels are absent from most rows. Starting at their base rates saves the steps spent learning that.
            rates = _rates(dataset.train, labels).clamp(1e-4, 1 - 1e-4)
            output.bias.data = torch.logit(rates) if multi_label else torch.zeros(len(labels))
    return model, new_weights


def pretrained_model(base: BaseModel) -> Any:
    """A classifier that was fine-tuned elsewhere."""
    model, new_weights = load_weights(Classifier.model_class, base.folder)
    kinds = model.config.architectures or ["ForSequenceClassification"]
    if new_weights or not kinds[0].endswith("ForSequenceClassification"):
        raise UserError(
            f"{base.name} has no trained head for classifying texts, so it would answer at random. "
            "Name it as base_model in a recipe, and train it first."
        )
    if model.config.num_labels < 2 or model.config.problem_type not in (None, "single_label_classification"):
        raise UserError(f"{base.name} is a regression or multi-label model. Use one that picks one label for a text.")
    return model


def model_labels(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


class Objective:
    """What fitting needs to know about the task: each row's target, the loss, and the validation scores."""

    def __init__(
        self, dataset: Dataset, labels: Sequence[str], class_weights: str | Mapping[str, float] | None
    ) -> None:
        self._labels = labels
        self._multi_label = dataset.source.multi_label
        self._weights: torch.Tensor | None = None
        rates = _rates(dataset.train, labels)
        if isinstance(class_weights, Mapping):
            given = {label_key(label): weight for label, weight in class_weights.items()}
            self._weights = torch.tensor([given.get(label_key(label), 1.0) for label in labels])
        elif class_weights == "balanced":
            self._weights = (1 - rates).clamp(min=1e-4) / rates if self._multi_label else 1 / (len(labels) * rates)

    def targets(self, rows: LabelledRows) -> Callable[[int], Any]:
        marks = metrics.combination_marks(rows, self._labels)
        table = (marks.astype(np.float32) if self._multi_label else marks.argmax(axis=1)).tolist()
        return lambda index: table[rows.combination[index]]

    def loss(self, outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor | None = None) -> torch.Tensor:
        """Divided by the targets of the whole optimizer step, so accumulation gives the gradient of one large batch."""
        logits = outputs.logits.float()
        weights = None if self._weights is None else self._weights.to(logits.device)
        if self._multi_label:
            total = nn.functional.binary_cross_entropy_with_logits(logits, labels, pos_weight=weights, reduction="sum")
        else:
            total = nn.functional.cross_entropy(logits, labels, weight=weights, reduction="sum")
        return total / (labels.numel() if num_items_in_batch is None else num_items_in_batch)

    def scores(self, targets: Any, logits: Any) -> dict[str, float]:
        if not self._multi_label:
            truth = targets[:, None] == np.arange(len(self._labels))
            return metrics.scores(truth, metrics.top_marks(logits), multi_label=False)
        truth, probabilities = targets > 0, torch.from_numpy(logits).float().sigmoid().numpy()
        return metrics.scores(truth, probabilities >= tune_thresholds(truth, probabilities), multi_label=True)

    def merit(self, logged: Mapping[str, float]) -> float:
        """What picks the best checkpoint: macro F1, with ties going to the lower loss."""
        return logged["eval_macro_f1"] - 1e-6 * logged["eval_loss"]


def _rates(rows: LabelledRows, labels: Sequence[str]) -> torch.Tensor:
    counts = rows.label_counts()
    return torch.tensor([counts[label] / len(rows) for label in labels])
