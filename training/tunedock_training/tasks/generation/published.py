"""A causal language model as transformers would load it."""

from typing import Any

from tunedock.errors import UserError
from tunedock.manifest import Generation as Settings
from tunedock.tasks.generation import Generation
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.loading import load_tokenizer, require_all
from tunedock_serving.predictors.storage import load_causal_lm
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.published import LONGEST_CONTEXT, new_manifest, refuse_other_kinds
from tunedock_training.models.sentence_models import is_decoder
from tunedock_training.models.tokenization import agree_on_padding


def open_generator(base: BaseModel, *, four_bit: bool = False, resident: bool = True, **facts: Any) -> Model:
    """`facts` go into its manifest, whose `max_length` is the context window."""
    refuse_other_kinds(base)
    tokenizer = load_tokenizer(base.folder)
    module, absent = load_causal_lm(base.folder, four_bit=four_bit)
    require_all(absent, base.folder)
    if not is_decoder(base.folder):
        raise UserError(f"{base.name} was not trained to continue texts. Use a causal language model.")
    agree_on_padding(module, tokenizer)
    window = min(getattr(module.config, "max_position_embeddings", tokenizer.model_max_length), LONGEST_CONTEXT)
    facts |= {"generation": Settings(chat=bool(tokenizer.chat_template), four_bit=four_bit), "max_length": window}
    return Model(module, tokenizer, new_manifest(base, Generation.name, **facts), resident=resident)
