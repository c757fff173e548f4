"""The parts of OpenAI's chat request: messages, tools and the response's format."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import PydanticSerializationError

from tunedock_serving.gateway.bodies import Body, Text
from tunedock_serving.protocol import MAX_TEXT_CHARACTERS, RequestError, encode
from tunedock_serving.structured.schemas import check_depth

_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
_Object = Annotated[dict[str, Any], AfterValidator(check_depth)]
# Beside the messages' own text: JSON's punctuation, and characters of several bytes.
_MOST_BYTES = 5 * MAX_TEXT_CHARACTERS


def _joined(content: object) -> object:
    """A message's content may come in parts, or be null beside tool calls."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return "" if content is None else content


def _system(role: str) -> str:
    return "system" if role == "developer" else role


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError, RecursionError:
        raise ValueError("it is not JSON; send the call back as it came") from None


class _Called(BaseModel):
    name: _Name
    arguments: Annotated[_Object, BeforeValidator(_parsed)] = {}


class _Call(BaseModel):
    type: Literal["function"] = "function"
    function: _Called
    id: Text | None = None


class Message(BaseModel):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool"], AfterValidator(_system)]
    content: Annotated[Text, BeforeValidator(_joined)] = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: Text | None = None
    name: Text | None = None
    reasoning_content: Text | None = None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if "content" not in self.model_fields_set and not self.tool_calls:
            raise ValueError("it has no content; add some")
        return self

    def for_template(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude=None if self.tool_calls else {"tool_calls"})


class _Function(BaseModel):
    name: _Name
    description: Text | None = None
    parameters: _Object | None = None
    strict: bool | None = None


class Tool(BaseModel):
    type: Literal["function"]
    function: _Function


class NamedTool(Tool):
    """Only its function's name is read."""


class _JsonSchema(BaseModel):
    content: Annotated[_Object, Field(alias="schema")]


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    @model_validator(mode="after")
    def _check_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the key json_schema go together; send both or neither")
        return self

    @property
    def wanted(self) -> dict[str, Any] | bool:
        return self.json_schema.content if self.json_schema else self.type == "json_object" and {"type": "object"}


def check_size(request: dict[str, Any]) -> None:
    """Tools and their calls hold text too, and the worker has to be able to read all of it."""
    try:
        size = len(encode(request))
    except PydanticSerializationError:
        raise RequestError(400, "The body holds half of a surrogate pair. Cut texts between characters.") from None
    if size > _MOST_BYTES or sum(len(each["content"]) for each in request["messages"]) > MAX_TEXT_CHARACTERS:
        raise RequestError(400, "The messages are far past the model's context window. Shorten them.")
