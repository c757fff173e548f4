"""A hub model or a model folder as it is, for any task."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock.manifest import Generation, Manifest
from tunedock.recipe import Layout, Prompts
from tunedock.tasks import TaskName
from tunedock_serving.predictors import Classifier, Embedder, Generator, Predictor
from tunedock_serving.predictors.cosine_head import HEAD_FILE
from tunedock_serving.predictors.loading import load_backbone, load_config, load_tokenizer, load_weights, require_all
from tunedock_serving.predictors.logits import read_processors
from tunedock_training.base_model import SETFIT_HEAD, BaseModel
from tunedock_training.data.labels import find_positive_label
from tunedock_training.prompts import with_prompts
from tunedock_training.sentence_models import (
    architecture_of,
    declared_kind,
    is_decoder,
    read_sentence_model,
    saved_name,
)
from tunedock_training.tasks.classification.heads import model_labels
from tunedock_training.tokenization import agree_on_padding, choose_max_length

# The attention cache of longer texts than this would outgrow the memory that a pod is given.
_LONGEST_CONTEXT = 8192


_OTHER_KINDS = {
    "ForTokenClassification": "labels each token, as for named entities",
    "ForQuestionAnswering": "finds an answer's span in a passage",
    "ForMultipleChoice": "chooses among several texts",
}


def open_published(base: BaseModel, task: TaskName | None, prompts: Prompts | None) -> Predictor:
    """To be served as it is, and so with all that its own library would apply."""
    if task != "embedding" and any((base.folder / name).is_file() for name in ("config_setfit.json", SETFIT_HEAD)):
        raise UserError(
            f"{base.name} is a SetFit classifier, whose head is a pickle that tunedock does not load. Name it as "
            "base_model in a recipe to train a new head, or for its vectors alone pass --task embedding."
        )
    if task != "embedding" and (base.folder / HEAD_FILE).is_file():
        raise UserError(
            f"{base.name} is only a part of a run or an archive, and lacks its labels and calibration. Pass the run "
            "folder or the .mar itself."
        )
    predictor = open_base(base, task or _evident_task(base.folder), prompts=prompts)
    if isinstance(predictor, Generator):
        processors = read_processors(predictor.model.generation_config, base.name)
        settings = predictor.settings.model_copy(update={"logits_processors": processors})
        predictor.manifest = predictor.manifest.model_copy(update={"generation": settings})
    return predictor


def open_base(
    base: BaseModel,
    task: TaskName,
    *,
    name: str | None = None,
    layout: Layout | None = None,
    max_length: int | None = None,
    four_bit: bool = False,
    prompts: Prompts | None = None,
) -> Predictor:
    """Its manifest has no probes yet. A generator's `max_length` is its context window, whatever is asked."""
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

    if task != "embedding":
        _refuse_other_kinds(base)
    tokenizer = load_tokenizer(base.folder)
    if task == "generation":
        return _generator(base, tokenizer, manifest, four_bit)
    if task == "embedding":
        return _embedder(base, tokenizer, manifest, max_length, prompts)
    return _classifier(base, tokenizer, manifest, max_length)


def _refuse_other_kinds(base: BaseModel) -> None:
    config, architecture = load_config(base.folder), architecture_of(base.folder)
    kind = next((kind for ending, kind in _OTHER_KINDS.items() if architecture.endswith(ending)), None)
    if architecture.endswith("ForSequenceClassification"):
        is_declared = declared_kind(base.folder) == "CrossEncoder" or hasattr(
            config, "sbert_ce_default_activation_function"
        )
        if is_declared or "entailment" in map(str.lower, model_labels(config)):
            kind = "is a cross-encoder, which reads a pair of texts"
        elif config.num_labels < 2 or config.problem_type == "regression":
            kind = "gives a number and no label, as a regression model or a reranking cross-encoder does"
    elif getattr(config, "is_encoder_decoder", False) and not is_decoder(base.folder):
        kind = "is an encoder-decoder model, such as T5 or BART"
    if kind:
        raise UserError(
            f"{base.name} {kind}. tunedock serves classifiers of one text, embedders, and decoder-only generators. "
            "Use one of those, or name this model as base_model in a recipe that trains a classifier or an embedder."
        )


def _generator(base: BaseModel, tokenizer: Any, manifest: Callable[..., Manifest], four_bit: bool) -> Generator:
    model, absent = load_weights(Generator.model_class, base.folder, four_bit)
    require_all(absent, base.folder)
    if not is_decoder(base.folder):
        raise UserError(f"{base.name} was not trained to continue texts. Use a causal language model.")
    agree_on_padding(model, tokenizer)
    window = min(getattr(model.config, "max_position_embeddings", tokenizer.model_max_length), _LONGEST_CONTEXT)
    settings = Generation(chat=bool(tokenizer.chat_template), four_bit=four_bit)
    return Generator(model, tokenizer, manifest(generation=settings, max_length=window))


def _embedder(
    base: BaseModel, tokenizer: Any, manifest: Callable[..., Manifest], max_length: int | None, prompts: Prompts | None
) -> Embedder:
    model, described = load_backbone(base.folder), read_sentence_model(base)
    agree_on_padding(model, tokenizer)
    window = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", _LONGEST_CONTEXT))
    length = max_length or described.max_length or (window if window > 1024 else None)
    # The model's own limit stands even where its tokenizer names a lower one.
    tokenizer.model_max_length = max(tokenizer.model_max_length, described.max_length or 0)
    settings = with_prompts(described.settings, f"{base.name} {saved_name(base.folder)}", prompts)
    facts = {"embedding": settings, "max_length": choose_max_length(model, tokenizer, length)}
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
