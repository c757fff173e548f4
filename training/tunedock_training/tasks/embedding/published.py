"""An embedder as sentence-transformers would load it."""

from typing import Any

from tunedock.recipe import Prompts
from tunedock.tasks.embedding import Embedding
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.embedding import Dense
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.published import LONGEST_CONTEXT, new_manifest
from tunedock_training.models.sentence_models import read_sentence_model, saved_name
from tunedock_training.models.tokenization import agree_on_padding, choose_max_length
from tunedock_training.tasks.embedding.prompts import with_prompts


def open_embedder(base: BaseModel, prompts: Prompts | None, max_length: int | None = None, **facts: Any) -> Model:
    """`facts` go into its manifest."""
    tokenizer, module, described = load_tokenizer(base.folder), load_backbone(base.folder), read_sentence_model(base)
    agree_on_padding(module, tokenizer)
    window = min(tokenizer.model_max_length, getattr(module.config, "max_position_embeddings", LONGEST_CONTEXT))
    length = max_length or described.max_length or (window if window > 1024 else None)
    # The model's own limit stands even where its tokenizer names a lower one.
    tokenizer.model_max_length = max(tokenizer.model_max_length, described.max_length or 0)
    settings = with_prompts(described.settings, f"{base.name} {saved_name(base.folder)}", prompts)
    facts |= {"embedding": settings, "max_length": choose_max_length(module, tokenizer, length)}
    dense = Dense(described.dense) if described.dense else None
    return Model(module, tokenizer, new_manifest(base, Embedding.name, **facts), dense)
