"""What the gateway needs of a generation engine. Keys, limits, errors and metrics stay with the gateway."""

from collections.abc import AsyncGenerator
from typing import NotRequired, Protocol, TypedDict


class GenerationRequest(TypedDict, total=False):
    """It has one of `input`, `prompt` and `messages`."""

    input: str
    """Put into the form that the model was trained to answer."""
    prompt: str
    """Continued as it is."""
    messages: list[dict[str, str]]
    max_tokens: int | None
    temperature: float
    """Unset, decoding is greedy."""
    top_p: float
    seed: int | None
    stop: list[str]


class Delta(TypedDict):
    text: str
    finish_reason: NotRequired[str]
    """`stop` or `length`. Only the last delta has this and the two counts."""
    prompt_tokens: NotRequired[int]
    completion_tokens: NotRequired[int]


class GenerationEngine(Protocol):
    def generate(self, request: GenerationRequest) -> AsyncGenerator[Delta]:
        """One delta for each token. Closing the generator aborts the request, and a failure raises `RequestError`.

        It may be called for up to `--batch-size` requests at once.
        """
