"""The bodies that `huggingface_hub.InferenceClient` sends to a URL. They all have `inputs`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from tunedock_serving.gateway.bodies import (
    Body,
    Penalty,
    RepetitionPenalty,
    Seed,
    Share,
    Stops,
    Temperature,
    Text,
    TopK,
    listed,
)
from tunedock_serving.protocol import parse_texts

_NEW_TOKENS = 100

Texts = Annotated[list[Any], BeforeValidator(listed), AfterValidator(parse_texts)]


def is_theirs(values: object) -> bool:
    return isinstance(values, dict) and "inputs" in values and not values.keys() & {"text", "input", "instances"}


class _Ranking(Body):
    top_k: PositiveInt | None = None


class _Sentences(Body):
    source_sentence: Annotated[Texts, Field(min_length=1, max_length=1)]
    sentences: Texts


class Encoding(Body):
    """`text_classification` and `feature_extraction`."""

    inputs: Texts
    parameters: _Ranking = _Ranking()
    prompt_name: Text | None = None
    truncate: Literal[True] = True


class Similarity(Body):
    """`sentence_similarity`."""

    inputs: _Sentences
    parameters: _Ranking = _Ranking()


class _Sampling(Body):
    max_new_tokens: PositiveInt = _NEW_TOKENS
    do_sample: bool = False
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    repetition_penalty: RepetitionPenalty | None = None
    frequency_penalty: Penalty | None = None
    seed: Seed | None = None
    stop: Stops = []
    return_full_text: bool = False
    details: bool = False
    decoder_input_details: Literal[False] = False
    watermark: Literal[False] = False


class Generation(Body):
    """`text_generation`."""

    inputs: Annotated[Text, Field(min_length=1)]
    parameters: _Sampling = _Sampling()
    stream: bool = False

    def request(self) -> dict[str, Any]:
        """It has the model's defaults, unless a setting asks for sampling."""
        asked = self.parameters
        samples = asked.do_sample or asked.top_p is not None or asked.top_k is not None
        passed = {"temperature", "top_p", "top_k", "repetition_penalty", "frequency_penalty", "seed", "stop"}
        return {
            "prompt": self.inputs,
            "max_tokens": asked.max_new_tokens,
            **({"temperature": 1} if samples else {}),
            **asked.model_dump(include=passed, exclude_none=True),
        }

    def answer(self, result: dict[str, Any]) -> dict[str, Any]:
        answer = {"generated_text": self.inputs * self.parameters.return_full_text + result["text"]}
        reason = "length" if result["finish_reason"] == "length" else "eos_token"
        details = {"finish_reason": reason, "generated_tokens": result["completion_tokens"]}
        return answer | {"details": details} if self.parameters.details else answer
