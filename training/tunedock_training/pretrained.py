"""A hub model or a model folder as it is, for any task."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.manifest import Generation, Manifest
from tunedock.recipe import Layout, TaskName
from tunedock_serving.predictors import Classifier, Embedder, Generator, Predictor
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer, load_weights, require_all
from tunedock_training.base_model import BaseModel
from tunedock_training.data.labels import find_positive_label
from tunedock_training.sentence_models import architecture_of, is_decoder, read_sentence_model
from tunedock_training.tasks.classification.heads import model_labels
from tunedock_training.tokenization import agree_on_padding, choose_max_length

# The attention cache of longer texts than this would outgrow the memory that a pod is given.
_LONGEST_CONTEXT = 8192


def open_base(
    base: BaseModel,
    task: TaskName | None,
    *,
    name: str | None = None,
    layout: Layout | None = None,
    max_length: int | None = None,
    four_bit: bool = False,
) -> Predictor:
    """Its manifest has no probes yet. A generator's `max_length` is its context window, whatever is asked."""
    task = task or _evident_task(base.folder)
    words = re.sub(r"[^a-z0-9]+", "-", base.name.rpartition("/")[2].lower())

    def manifest(**facts: Any) -> Manifest:
        return Manifest(
            name=name or words.lstrip("-0123456789")[:40].rstrip("-") or "model",
            task=task,
            layout=layout or Layout(multi_label=True if facts.get("thresholds") else None),
            base_model=base.name,
            base_revision=base.revision,
            probes=[],
            **facts,
        )

    tokenizer = load_tokenizer(base.folder)
    if task == "generation":
        return _generator(base, tokenizer, manifest, four_bit)
    return (_embedder if task == "embedding" else _classifier)(base, tokenizer, manifest, max_length)


def _generator(base: BaseModel, tokenizer: Any, manifest: Callable[..., Manifest], four_bit: bool) -> Generator:
    model, absent = load_weights(Generator.model_class, base.folder, four_bit)
    require_all(absent, base.folder)
    if not is_decoder(base.folder):
        raise UserError(f"{base.name} was not trained to continue texts. Use a causal language model.")
    agree_on_padding(model, tokenizer)
    window = min(getattr(model.config, "max_position_embeddings", tokenizer.model_max_length), _LONGEST_CONTEXT)
    settings = Generation(chat=bool(tokenizer.chat_template), four_bit=four_bit)
    return Generator(model, tokenizer, manifest(generation=settings, max_length=window))


def _embedder(base: BaseModel, tokenizer: Any, manifest: Callable[..., Manifest], max_length: int | None) -> Embedder:
    model, described = load_backbone(base.folder), read_sentence_model(base)
    agree_on_padding(model, tokenizer)
    window = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", _LONGEST_CONTEXT))
    length = max_length or described.max_length or (window if window > 1024 else None)
    # The model's own limit stands even where its tokenizer names a lower one.
    tokenizer.model_max_length = max(tokenizer.model_max_length, described.max_length or 0)
    facts = {"embedding": described.settings, "max_length": choose_max_length(model, tokenizer, length)}
    embedder = Embedder(model, tokenizer, manifest(**facts))
    embedder.dense = described.dense
    return embedder


def _classifier(
    base: BaseModel, tokenizer: Any, manifest: Callable[..., Manifest], max_length: int | None
) -> Classifier:
    model, new_weights = load_weights(Classifier.model_class, base.folder)
    architecture = architecture_of(base.folder)
    if new_weights or (architecture and not architecture.endswith("ForSequenceClassification")):
        raise UserError(
            f"{base.name} has no trained head for classifying texts, so it would answer at random. "
            "Name it as base_model in a recipe and train it first, or for its vectors pass --task embedding."
        )
    if model.config.num_labels < 2 or model.config.problem_type == "regression":
        raise UserError(f"{base.name} is a regression model. Use one that gives labels.")
    agree_on_padding(model, tokenizer)
    labels = model_labels(model.config)
    multi_label = model.config.problem_type == "multi_label_classification"
    rule = {"thresholds": [0.5] * len(labels)} if multi_label else {"positive_label": find_positive_label(labels, None)}
    return Classifier(
        model, tokenizer, manifest(labels=labels, max_length=choose_max_length(model, tokenizer, max_length), **rule)
    )


def _evident_task(folder: Path) -> TaskName:
    if (folder / "modules.json").is_file() and not architecture_of(folder).endswith("ForSequenceClassification"):
        return "embedding"
    return "generation" if is_decoder(folder) else "classification"
