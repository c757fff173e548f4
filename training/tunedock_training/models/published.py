"""What tasks share in opening a hub model or a model folder as it is."""

import re
from typing import Any

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout
from tunedock_serving.predictors.cosine_head import HEAD_FILE
from tunedock_serving.predictors.loading import load_config
from tunedock_training.models.base_model import SETFIT_HEAD, BaseModel
from tunedock_training.models.sentence_models import architecture_of, declared_kind, is_decoder

LONGEST_CONTEXT = 8192
"""The KV cache of longer texts would outgrow the memory that a pod is given."""

_OTHER_KINDS = {
    "ForTokenClassification": "labels each token, as for named entities",
    "ForQuestionAnswering": "finds an answer's span in a passage",
    "ForMultipleChoice": "chooses among several texts",
}


def new_manifest(base: BaseModel, task: str, name: str | None = None, **facts: Any) -> Manifest:
    """It has no probes yet. Unless it is given a name, it takes one from the base model's."""
    words = re.sub(r"[^a-z0-9]+", "-", base.name.rpartition("/")[2].lower())
    facts.setdefault("layout", Layout())
    return Manifest(
        name=name or words.lstrip("-0123456789")[:40].rstrip("-") or "model",
        task=task,
        base_model=base.name,
        base_revision=base.revision,
        probes=[],
        **facts,
    )


def model_labels(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def refuse_separate_heads(base: BaseModel) -> None:
    """transformers would load such a model without its head."""
    if any((base.folder / name).is_file() for name in ("config_setfit.json", SETFIT_HEAD)):
        raise UserError(
            f"{base.name} is a SetFit classifier, whose head is a pickle that tunedock does not load. Name it as "
            "base_model in a recipe to train a new head, or for its vectors alone pass --task embedding."
        )
    if (base.folder / HEAD_FILE).is_file():
        raise UserError(
            f"{base.name} is only a part of a run or an archive, and lacks its labels and calibration. Pass the run "
            "folder or the .mar itself."
        )


def refuse_other_kinds(base: BaseModel) -> None:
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
