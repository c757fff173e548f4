"""The request bodies of OpenAI's API, as far as they apply here."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt, model_validator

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
from tunedock_serving.gateway.chats import Message, NamedTool, ResponseFormat, Tool, check_size
from tunedock_serving.protocol import RequestError, parse_texts

_MOST_CHOICES = 16
_COMPLETION_TOKENS = 16

_TopLogprobs = Annotated[int, Field(ge=0, le=20)]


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
        *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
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
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = None
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=1024)] = {}
    stop: Stops = []
    seed: Seed | None = None
    n: Annotated[int, Field(ge=1, le=_MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    def _choices(self, prompts: list[dict[str, Any]], **more: Any) -> list[dict[str, Any]]:
        """What the engine is asked for each choice."""
        shared = self.model_dump(include=Sampling.model_fields.keys() - {"n", "stream", "stream_options"}) | more
        shared = {key: each for key, each in shared.items() if each is not None} | {"usual_temperature": 1}
        seeds = [None if self.seed is None else self.seed + choice for choice in range(self.n)]
        return [prompt | shared | {"seed": seed} for prompt in prompts for seed in seeds]


class Completions(Sampling):
    prompt: Annotated[list[Text], BeforeValidator(listed), Field(min_length=1, max_length=_MOST_CHOICES)]
    logprobs: Annotated[_TopLogprobs | None, BeforeValidator(lambda value: None if value is False else value)] = None
    echo: Literal[False] = False
    best_of: Literal[1] = 1

    def requests(self) -> list[dict[str, Any]]:
        prompts = [{"prompt": text} for text in self.prompt]
        return self._choices(prompts, max_tokens=self.max_tokens or _COMPLETION_TOKENS, logprobs=self.logprobs)


class Chat(Sampling):
    messages: Annotated[list[Message], Field(min_length=1, max_length=1000)]
    max_completion_tokens: PositiveInt | None = None
    response_format: ResponseFormat | None = None
    tools: Annotated[list[Tool], Field(max_length=128)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: _TopLogprobs = 0

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise ValueError("tools has two functions of one name; rename one")
        if (self.tool_choice == "required" and not names) or self._named not in (None, *names):
            raise ValueError("tool_choice asks for a function that is not in tools; add it")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs; set it to true")
        return self

    @property
    def _named(self) -> str | None:
        return self.tool_choice.function.name if isinstance(self.tool_choice, NamedTool) else None

    def requests(self) -> list[dict[str, Any]]:
        messages = [each.for_template() for each in self.messages]
        asked: dict[str, Any] = {"messages": messages, "splits_reasoning": True}
        if self.tools and self.tool_choice != "none":
            messages[0]["tools"] = [tool.model_dump(exclude_none=True) for tool in self.tools]
            choice = {"required": self.tool_choice != "auto", "parallel": self.parallel_tool_calls and not self._named}
            asked["tool_choice"] = choice | ({"name": self._named} if self._named else {})
        if self.response_format:
            asked["schema"] = self.response_format.wanted
        check_size(asked)
        tokens, logprobs = self.max_completion_tokens or self.max_tokens, self.top_logprobs if self.logprobs else None
        return self._choices([asked], max_tokens=tokens, logprobs=logprobs)
