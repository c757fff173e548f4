"""What the gateway needs of a generation engine. Keys, limits, errors and metrics stay with the gateway."""

from collections.abc import AsyncGenerator
from typing import Any, NotRequired, Protocol, TypedDict


class GenerationRequest(TypedDict, total=False):
    """It has one of `input`, `prompt` and `messages`."""

    input: str
    """Put into the form that the model was trained to answer."""
    prompt: str
    """Continued as it is."""
    messages: list[dict[str, Any]]
    """As chat templates take them. The first may have the `tools`."""
    max_tokens: int | None
    stop: list[str]
    schema: dict[str, Any] | bool
    """False for free text. Unset, the model's own, if it has one and this is no `prompt`."""
    tool_choice: ToolChoice
    splits_reasoning: bool
    """Whether thinking is kept out of the text, as it always is under a grammar."""
    usual_temperature: float
    """For a model with no default. Unset, decoding is greedy."""
    # The rest are those of `SamplingParams`, and unset they are the model's.
    temperature: float
    top_p: float
    top_k: int
    seed: int | None
    frequency_penalty: float
    presence_penalty: float
    repetition_penalty: float
    logit_bias: dict[int, float]
    logprobs: int


class ToolChoice(TypedDict):
    required: bool
    parallel: bool
    name: NotRequired[str]


class Delta(TypedDict):
    text: str
    reasoning: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]
    """Each has its call's `index` and more of its `arguments`. A call's first also has its `id` and `name`."""
    logprobs: NotRequired[list[dict[str, Any]]]
    finish_reason: NotRequired[str]
    """`stop`, `length` or `tool_calls`. Only the last delta has this and the two counts."""
    prompt_tokens: NotRequired[int]
    completion_tokens: NotRequired[int]


class GenerationEngine(Protocol):
    def generate(self, request: GenerationRequest) -> AsyncGenerator[Delta]:
        """One delta for each token. Closing the generator aborts the request, and a failure raises `RequestError`.

        It may be called for up to `--batch-size` requests at once.
        """
