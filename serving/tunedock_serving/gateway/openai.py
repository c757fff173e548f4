"""The request bodies of OpenAI's API, as far as they apply here."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from tunedock_serving.protocol import MAX_TEXT_CHARACTERS, RequestError, load_json

_MOST_CHOICES = 16


def _listed(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


def _joined(content: object) -> object:
    """A message's content may come in parts."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content


def _system(role: str) -> str:
    return "system" if role == "developer" else role


# A length limit makes pydantic refuse half of a surrogate pair as well.
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # These change nothing here.
    model: Any = None
    user: Any = None
    metadata: Any = None
    store: Any = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        values = load_json(body)
        if not isinstance(values, dict):
            raise RequestError(400, "The body is not a JSON object. Send one, as for OpenAI's API.")
        try:
            return cls.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
        place = ascii(".".join(map(str, problem["loc"]))[:80])
        cause = (
            "this server does not support it; leave it out" if problem["type"] == "extra_forbidden" else problem["msg"]
        )
        raise RequestError(400, f"{place}: {cause}.")


class Embeddings(_Body):
    input: Annotated[list[Any], BeforeValidator(_listed), Field(min_length=1)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None
    prompt_name: Text | None = None


class _StreamOptions(BaseModel):
    include_usage: bool = False


class Sampling(_Body):
    max_tokens: PositiveInt | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=256)]], BeforeValidator(_listed), Field(max_length=16)
    ] = []
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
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
    prompt: Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1, max_length=_MOST_CHOICES)]
    echo: Literal[False] = False
    best_of: Literal[1] = 1


class _Message(BaseModel):
    role: Annotated[Literal["system", "developer", "user", "assistant"], AfterValidator(_system)]
    content: Annotated[Text, BeforeValidator(_joined)]


class Chat(Sampling):
    messages: Annotated[list[_Message], Field(min_length=1, max_length=1000)]
    max_completion_tokens: PositiveInt | None = None
