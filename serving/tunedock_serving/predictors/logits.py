"""The settings of a published model that change which token is likeliest, applied by transformers' own code."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import transformers

from tunedock.errors import UserError

_NEUTRAL = {
    "sequence_bias": None,
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "bad_words_ids": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
}
_UNSUPPORTED = {"num_beams": 1, "guidance_scale": 1, "penalty_alpha": 0, "exponential_decay_length_penalty": None}


def read_processors(config: Any, name: str) -> dict[str, Any]:
    """From a generation config."""
    for key, neutral in _UNSUPPORTED.items():
        if (value := getattr(config, key, None)) and value != neutral:
            raise UserError(
                f"The generation_config.json of {name} sets {key}, which tunedock does not apply, so its answers would "
                "differ. Remove that key from a copy of the model's folder, and package the copy."
            )
    return {
        key: value for key, neutral in _NEUTRAL.items() if (value := getattr(config, key, None)) and value != neutral
    }


def build_processors(settings: Mapping[str, Any], prompt_tokens: int, end_ids: Collection[int]) -> Any:
    """In the order in which `generate` applies them."""
    ends = sorted(end_ids)
    makers: dict[str, Callable[[Any], Any]] = {
        "sequence_bias": transformers.SequenceBiasLogitsProcessor,
        "repetition_penalty": lambda value: transformers.RepetitionPenaltyLogitsProcessor(float(value)),
        "no_repeat_ngram_size": transformers.NoRepeatNGramLogitsProcessor,
        "bad_words_ids": lambda value: transformers.NoBadWordsLogitsProcessor(value, ends),
        "min_length": lambda value: transformers.MinLengthLogitsProcessor(value, ends),
        "min_new_tokens": lambda value: transformers.MinNewTokensLengthLogitsProcessor(prompt_tokens, value, ends),
        "suppress_tokens": transformers.SuppressTokensLogitsProcessor,
        "begin_suppress_tokens": lambda value: transformers.SuppressTokensAtBeginLogitsProcessor(value, prompt_tokens),
    }
    return transformers.LogitsProcessorList([make(settings[key]) for key, make in makers.items() if key in settings])
