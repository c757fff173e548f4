"""The bodies of prediction requests and their answers, for the gateway and for a stock TorchServe alike."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

from tunedock.manifest import Manifest

MAX_BODY_BYTES = 4 * 2**20
MAX_TEXTS = 1000
# No model here reads this far, and tokenizing the rest would only hold up other requests.
MAX_TEXT_CHARACTERS = 100_000

BUSY = "Too many requests are waiting. Send this one again shortly, or add replicas."
_SHAPES = 'Send {"text": "..."}, a list of texts, or {"instances": [...]}.'

Result = dict[str, Any]


class RequestError(Exception):
    """An answer other than 200. The message never quotes the request's text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> bytes:
        return encode({"error": {"code": self.status, "message": str(self)}})


@dataclass(frozen=True)
class Query:
    texts: list[str]
    shape: Literal["text", "list", "instances"]
    full: bool = False

    def answer(self, results: list[Result], manifest: Manifest) -> object:
        raise_failure(results)
        if self.shape == "text":
            return {"result": results[0]}
        positive = None if self.full else manifest.positive_label
        items = results if positive is None else [result["scores"][positive] for result in results]
        return items if self.shape == "list" else {"predictions": items}


def raise_failure(results: list[Result]) -> None:
    for result in results:
        if "error" in result:
            raise RequestError(500, result["error"])


def encode(value: object) -> bytes:
    return to_json(value)


def clean_text(text: str) -> str:
    """A text as the model sees it, in training and in serving. Raises UnicodeEncodeError on a lone surrogate."""
    text.encode()
    return text.strip()[:MAX_TEXT_CHARACTERS].replace("\r\n", "\n").replace("\r", "\n")


def parse_body(body: bytes | bytearray | str) -> Query:
    try:
        return parse_value(json.loads(body))
    except json.JSONDecodeError as error:
        raise RequestError(400, f"The body is not JSON ({error}). {_SHAPES}") from None
    except UnicodeDecodeError:
        raise RequestError(400, "The body is not UTF-8. Encode it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise RequestError(400, f"The body is nested too deeply, or holds too long a number. {_SHAPES}") from None


def parse_value(value: object) -> Query:
    match value:
        case list():
            return Query(_texts(value), "list")
        case {"instances": list() as instances, **rest}:
            return Query(_texts(instances), "instances", full=rest.get("full") is True)
        case {"text": text}:
            return Query([_text(text, '"text"')], "text")
    raise RequestError(400, f"The body has no text to work on. {_SHAPES}")


def _texts(items: list[object]) -> list[str]:
    if len(items) > MAX_TEXTS:
        raise RequestError(413, f"The list has {len(items)} texts, and the limit is {MAX_TEXTS}. Send it in parts.")
    return [
        _text(item.get("text") if isinstance(item, dict) else item, f"Item {index}") for index, item in enumerate(items)
    ]


def _text(text: object, place: str) -> str:
    if not isinstance(text, str):
        raise RequestError(400, f"{place} is not a string. {_SHAPES}")
    if not text.strip():
        raise RequestError(400, f"{place} is empty. Send some text.")
    try:
        return clean_text(text)
    except UnicodeEncodeError:
        raise RequestError(400, f"{place} holds half of a surrogate pair. Cut texts between characters.") from None
