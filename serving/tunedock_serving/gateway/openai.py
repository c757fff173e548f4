"""The request bodies of OpenAI's API, as far as they apply here."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt

from tunedock_serving.gateway.bodies import Body, Seed, Share, Stops, Temperature, Text, listed
from tunedock_serving.protocol import RequestError, parse_texts

_MOST_CHOICES = 16


def _joined(content: object) -> object:
    """A message's content may come in parts."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content


def _system(role: str) -> str:
    return "system" if role == "developer" else role


def _texts(items: list[Any]) -> list[str]:
    if isinstance(items[0], int | list):
        raise RequestError(
            400,
            "The input is token ids, which are those of OpenAI's models and not this one's. Send texts. For "
            "LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.",
        )
    return parse_texts(items)


class _Body(Body):
    IGNORED = (
        *("model", "user", "metadata", "store", "parallel_tool_calls", "service_tier", "safety_identifier"),
        *("prompt_cache_key", "prompt_cache_retention"),
    )


class Embeddings(_Body):
    input: Annotated[list[Any], BeforeValidator(listed), Field(min_length=1), AfterValidator(_texts)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None
    prompt_name: Text | None = None


class _StreamOptions(BaseModel):
    include_usage: bool = False


class Sampling(_Body):
    max_tokens: PositiveInt | None = None
    temperature: Temperature = 1
    top_p: Share = 1
    stop: Stops = []
    seed: Seed | None = None
    n: Annotated[int, Field(ge=1, le=_MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    # Clients send these with their neutral values.
    frequency_penalty: Literal[0] = 0
    presence_penalty: Literal[0] = 0
    logprobs: Literal[False] = False
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}

    def requests(self, prompts: list[dict[str, Any]], max_tokens: int | None) -> list[dict[str, Any]]:
        """What the worker is asked for each choice."""
        shared = self.model_dump(include={"temperature", "top_p", "stop"}) | {"max_tokens": max_tokens}
        seeds = [None if self.seed is None else self.seed + choice for choice in range(self.n)]
        return [prompt | shared | {"seed": seed} for prompt in prompts for seed in seeds]


class Completions(Sampling):
    prompt: Annotated[list[Text], BeforeValidator(listed), Field(min_length=1, max_length=_MOST_CHOICES)]
    echo: Literal[False] = False
    best_of: Literal[1] = 1


class _Message(BaseModel):
    role: Annotated[Literal["system", "developer", "user", "assistant"], AfterValidator(_system)]
    content: Annotated[Text, BeforeValidator(_joined)]


class _PlainText(Body):
    type: Literal["text"]


class Chat(Sampling):
    response_format: _PlainText | None = None
    tools: Annotated[list[Any], Field(max_length=0)] = []
    tool_choice: Literal["none", "auto"] = "none"
    messages: Annotated[list[_Message], Field(min_length=1, max_length=1000)]
    max_completion_tokens: PositiveInt | None = None
