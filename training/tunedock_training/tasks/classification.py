"""Classification: its model, its loss and its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import precision_recall_fscore_support
from torch import nn

from tunedock.errors import UserError
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_config, load_weights
from tunedock_training.base_model import BaseModel
from tunedock_training.data.examples import Example, label_key


def new_model(base: BaseModel, labels: Sequence[str]) -> tuple[Any, list[str]]:
    """A model for these labels, and its random weights. A base that has the same labels keeps its head and order."""
    config = load_config(base.folder)
    names = {label_key(label): label for label in labels}
    inherited = [label_key(label) for label in model_labels(config)]
    keeps_head = sorted(inherited) == sorted(names)
    config.id2label = dict(enumerate([names[key] for key in inherited] if keeps_head else labels))
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.problem_type = "single_label_classification"
    model, new_weights = load_weights(Classifier.model_class, base.folder, config=config)
    if not keeps_head:
        # A head of the right size for other labels would start out confidently wrong.
        backbone = set(model.base_model.modules())
        output = [each for each in model.modules() if isinstance(each, nn.Linear) and each not in backbone][-1]
        nn.init.normal_(output.weight, std=0.02)
        if output.bias is not None:
            nn.init.zeros_(output.bias)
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


def targets(rows: Sequence[Example], labels: Sequence[str]) -> list[int]:
    positions = {label: index for index, label in enumerate(labels)}
    return [positions[row.label] for row in rows]


def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor | None = None) -> torch.Tensor:
    """Divided by the rows of the whole optimizer step, so that accumulation gives the gradient of one large batch."""
    total = nn.functional.cross_entropy(outputs.logits.float(), labels, reduction="sum")
    return total / (len(labels) if num_items_in_batch is None else num_items_in_batch)


def scores(truth: ArrayLike, outputs: ArrayLike) -> dict[str, float]:
    """Macro F1 averages over labels that are true or predicted for some row, and macro recall over the true ones."""
    predicted = np.argmax(outputs, axis=1)
    _, recall, f1, support = precision_recall_fscore_support(truth, predicted, zero_division=0)
    return {
        "accuracy": float(np.mean(predicted == np.asarray(truth))),
        "macro_f1": float(f1.mean()),
        "macro_recall": float(recall[support > 0].mean()),
    }


def merit(metrics: dict[str, float]) -> float:
    """What picks the best checkpoint: macro F1, with ties going to the lower loss."""
    return metrics["eval_macro_f1"] - 1e-6 * metrics["eval_loss"]
