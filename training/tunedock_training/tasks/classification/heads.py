"""The model that a classifier starts as, with transformers' own head or with a cosine head."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification
from transformers.utils.generic import ModelOutput

from tunedock.manifest import Manifest
from tunedock.recipe import Training
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_serving.predictors.loading import load_config, load_weights, require_all
from tunedock_serving.predictors.pooling import pool
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.labels import label_key
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.published import model_labels
from tunedock_training.models.sentence_models import architecture_of
from tunedock_training.tasks.classification.dataset import Dataset, is_scarce

_MULTI_LABEL_SCALE = 12.0


def cosine_scale(manifest: Manifest) -> float:
    """From a cosine to a logit, in training. A low one keeps every row pulling, and more labels need a higher one."""
    return 1 + 3 * math.log(len(manifest.labels)) if manifest.thresholds is None else _MULTI_LABEL_SCALE


def takes_cosine_head(base: BaseModel, dataset: Dataset, training: Training) -> bool:
    if training.head != "auto":
        return training.head == "cosine"
    # With nothing else learning, a plain encoder's vectors need the hidden layer that transformers' head has.
    if training.method == "head" and not is_scarce(dataset.train) and not (base.folder / "modules.json").is_file():
        return False
    is_classifier = architecture_of(base.folder).endswith("ForSequenceClassification")
    return not (is_classifier and _has_labels(load_config(base.folder), dataset.labels))


def with_own_head(base: BaseModel, dataset: Dataset) -> tuple[Any, list[str]]:
    """A model for these labels, and its random weights. A base that has the same labels keeps its head and order."""
    config, labels, multi_label = load_config(base.folder), dataset.labels, dataset.source.multi_label
    if keeps_head := _has_labels(config, labels):
        names = {label_key(label): label for label in labels}
        labels = [names[label_key(label)] for label in model_labels(config)]
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.problem_type = "multi_label_classification" if multi_label else "single_label_classification"
    model, new_weights = load_weights(AutoModelForSequenceClassification, base.folder, config=config)
    inside = f"{model.base_model_prefix}."
    require_all([name for name in new_weights if name.startswith(inside) and ".pooler." not in name], base.folder)
    if not keeps_head:
        # A head of the right size for other labels would start out confidently wrong.
        output = output_layer(model)
        nn.init.normal_(output.weight, std=0.02)
        if output.bias is not None:
            # Most labels are absent from most rows. Starting at their base rates saves the steps spent learning that.
            rates = label_rates(dataset.train, labels).clamp(1e-4, 1 - 1e-4)
            output.bias.data = torch.logit(rates) if multi_label else torch.zeros(len(labels))
    return model, new_weights


def output_layer(model: Any) -> nn.Linear:
    """Of transformers' own head. Under PEFT, the copy that learns comes after the original."""
    backbone = set(model.base_model.modules())
    return [each for each in model.modules() if isinstance(each, nn.Linear) and each not in backbone][-1]


def label_rates(rows: LabelledRows, labels: Sequence[str]) -> Tensor:
    counts = rows.label_counts()
    return torch.tensor([counts[label] / len(rows) for label in labels])


@dataclass
class _Outputs(ModelOutput):
    last_hidden_state: Tensor | None = None
    logits: Tensor | None = None


def mount_cosine_head(classifier: Model) -> None:
    """Makes a new head part of the model, as the optimizer, DDP and ZeRO need, and has the model give its logits."""
    model, pooling = classifier.module, classifier.manifest.pooling or "mean"
    with torch.no_grad():
        ids = torch.zeros(1, 2, dtype=torch.long, device=classifier.device)
        width = model(input_ids=ids, attention_mask=ids + 1).last_hidden_state.shape[-1]
    head = CosineHead(len(classifier.manifest.labels), width, cosine_scale(classifier.manifest)).to(classifier.device)

    def add_logits(owner: Any, _: Any, inputs: dict[str, Tensor], outputs: Any) -> _Outputs:
        states = outputs.last_hidden_state
        with torch.autocast(states.device.type, enabled=False):
            return _Outputs(states, owner.cosine_head(pool(pooling, states.float(), inputs["attention_mask"])))

    classifier.head = model.cosine_head = head
    model.logits_hook = model.register_forward_hook(add_logits, with_kwargs=True)


def unmount_cosine_head(classifier: Model) -> None:
    """The head is saved in a file of its own."""
    if classifier.head is not None:
        classifier.module.logits_hook.remove()
        del classifier.module.cosine_head


def _has_labels(config: Any, labels: Sequence[str]) -> bool:
    return sorted(map(label_key, model_labels(config))) == sorted(map(label_key, labels))


def class_weights(dataset: Dataset, labels: Sequence[str], asked: str | Mapping[str, float] | None) -> Tensor | None:
    if isinstance(asked, Mapping):
        given = {label_key(label): weight for label, weight in asked.items()}
        return torch.tensor([given.get(label_key(label), 1.0) for label in labels])
    if asked is None:
        return None
    rates = label_rates(dataset.train, labels)
    return (1 - rates).clamp(min=1e-4) / rates if dataset.source.multi_label else 1 / (len(labels) * rates)
