"""A classifier that was trained elsewhere, with transformers' own head."""

from transformers import AutoModelForSequenceClassification

from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock.tasks.classification import Classification
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.loading import load_tokenizer, load_weights
from tunedock_training.data.labels import find_positive_label
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.published import model_labels, new_manifest, refuse_other_kinds, refuse_separate_heads
from tunedock_training.models.sentence_models import architecture_of
from tunedock_training.models.tokenization import agree_on_padding, choose_max_length


def open_classifier(base: BaseModel) -> Model:
    refuse_separate_heads(base)
    refuse_other_kinds(base)
    tokenizer, architecture = load_tokenizer(base.folder), architecture_of(base.folder)
    module, new_weights = load_weights(AutoModelForSequenceClassification, base.folder)
    if new_weights or (architecture and not architecture.endswith("ForSequenceClassification")):
        raise UserError(
            f"{base.name} has no trained head for classifying texts, so it would answer at random. "
            "Name it as base_model in a recipe and train it first, or for its vectors pass --task embedding."
        )
    agree_on_padding(module, tokenizer)
    labels, multi_label = model_labels(module.config), module.config.problem_type == "multi_label_classification"
    manifest = new_manifest(
        base,
        Classification.name,
        labels=labels,
        layout=Layout(multi_label=multi_label or None),
        max_length=choose_max_length(module, tokenizer, None),
        thresholds=[0.5] * len(labels) if multi_label else None,
        positive_label=None if multi_label else find_positive_label(labels, None),
    )
    return Model(module, tokenizer, manifest)
