"""The bodies of prediction requests and their answers, for the gateway and for a stock TorchServe alike."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from pydantic_core import to_json

from tunedock.manifest import Manifest
from tunedock.tasks import get_task

MAX_BODY_BYTES = 4 * 2**20
MAX_TEXTS = 1000
# No model here reads this far, and tokenizing the rest would only hold up other requests.
MAX_TEXT_CHARACTERS = 100_000

DEFAULT_NEW_TOKENS = 512
# Comparing names takes time, which one body must not have much of.
_CHECKED_FIELDS = 50

_OPTIONS = ("full", "max_token_number", "prompt_name")
_SAME_AS = dict.fromkeys(("maxtokens", "maxtoken", "maxnewtokens", "maxlength"), "max_token_number")
_SAME_AS |= dict.fromkeys(("prompt", "prompttype", "inputtype"), "prompt_name")
_FOREIGN_OPTIONS = (
    *("temperature", "top_p", "top_k", "stop", "stream", "do_sample", "repetition_penalty", "parameters"),
    *("dimensions", "normalize", "truncate", "threshold", "abstain", "pair", "text_pair"),
)

BUSY = "Too many requests are waiting. Send this one again shortly, or add replicas."
_SHAPES = 'Send {"text": "..."}, a list of texts, or {"instances": [...]}.'

Result = dict[str, Any]
Options = dict[str, Any]
"""The keyword arguments of a predictor's `predict`."""


class RequestError(Exception):
    """An answer other than 200. The message never quotes the request's text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> bytes:
        return encode(self.as_result())

    def as_result(self) -> Result:
        return {"error": {"code": self.status, "message": str(self)}}


@dataclass(frozen=True)
class Query:
    texts: list[str]
    shape: Literal["text", "list", "instances"]
    full: bool = False
    max_tokens: int | None = None
    prompt_name: str | None = None

    def options(self, manifest: Manifest) -> Options:
        if self.prompt_name is not None:
            prompts = manifest.embedding.prompts if manifest.embedding else {}
            if self.prompt_name not in prompts:
                raise RequestError(400, f"The model has no such prompt_name. It has: {', '.join(prompts) or 'none'}.")
            return {"prompt_name": self.prompt_name}
        return {"max_tokens": self.max_tokens} if get_task(manifest.task).generates else {}

    def answer(self, results: list[Result], manifest: Manifest) -> object:
        raise_failure(results)
        task, in_list = get_task(manifest.task), self.shape != "text"
        items = [each if self.full else task.brief_answer(each, manifest, in_list=in_list) for each in results]
        return (
            {"result": items[0]} if self.shape == "text" else items if self.shape == "list" else {"predictions": items}
        )


def add_delta(answer: Result, delta: Result) -> None:
    """Extends a generator's answer by its next delta."""
    for key, value in delta.items():
        if key == "tool_calls":
            calls = answer.setdefault(key, [])
            for piece in value:
                if calls and calls[-1]["index"] == piece["index"]:
                    calls[-1]["arguments"] += piece["arguments"]
                else:
                    calls.append(dict(piece))
        elif key in ("text", "reasoning", "logprobs") and key in answer:
            answer[key] += value
        else:
            answer[key] = value


def raise_failure(results: list[Result]) -> None:
    for result in results:
        if "error" in result:
            raise RequestError(result["error"]["code"], result["error"]["message"])


def encode(value: object) -> bytes:
    return to_json(value)


def clean_text(text: str) -> str:
    """A text as the model sees it, in training and in serving. Raises UnicodeEncodeError on a lone surrogate."""
    text.encode()
    return text.strip()[:MAX_TEXT_CHARACTERS].replace("\r\n", "\n").replace("\r", "\n")


def parse_body(body: bytes | bytearray | str) -> Query:
    return parse_value(load_json(body))


def load_json(body: bytes | bytearray | str) -> object:
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        raise RequestError(400, f"The body is not JSON ({error}). {_SHAPES}") from None
    except UnicodeDecodeError:
        raise RequestError(400, "The body is not UTF-8. Encode it as UTF-8.") from None
    except RecursionError, ValueError:
        raise RequestError(400, f"The body is nested too deeply, or holds too long a number. {_SHAPES}") from None


def parse_value(value: object) -> Query:
    match value:
        case list():
            return Query(parse_texts(value), "list")
        case {"instances": list() as instances, **rest}:
            return Query(parse_texts(instances), "instances", **_settings(rest))
        case {"text": text, **rest} | {"input": text, **rest}:
            return Query([_text(text, "The text")], "text", **_settings(rest))
    raise RequestError(400, f"The body has no text to work on. {_SHAPES}")


def _settings(values: dict[Any, Any]) -> dict[str, Any]:
    _refuse_near_options(values, _OPTIONS)
    if not isinstance(values.get("full"), bool | None):
        raise RequestError(400, "full is neither true nor false. Correct it or leave it out.")
    max_tokens, prompt_name = values.get("max_token_number"), values.get("prompt_name")
    if max_tokens is not None and not (type(max_tokens) is int and 0 < max_tokens < 2**31):
        raise RequestError(400, "max_token_number is not a whole number from 1 up. Correct it or leave it out.")
    if not isinstance(prompt_name, str | None):
        raise RequestError(400, "prompt_name is not a string. Correct it or leave it out.")
    return {"full": values.get("full") is True, "max_tokens": max_tokens, "prompt_name": prompt_name}


def _refuse_near_options(values: Iterable[str], allowed: Collection[str]) -> None:
    """A caller's own fields, such as `id`, pass. One that is meant to change the answer, and would not, does not."""
    for name in islice(values, _CHECKED_FIELDS):
        if name not in allowed and len(name) < 40 and (meant := _option_like(name)):
            raise RequestError(
                400,
                f"The field {name!a} looks like the option {meant}, and would change nothing. This route takes "
                f"{', '.join(_OPTIONS)}, beside text or instances. Correct it or leave it out.",
            )


@lru_cache(maxsize=1024)
def _option_like(name: str) -> str | None:
    key = re.sub(r"[^a-z0-9]", "", name.lower())
    if key in _SAME_AS:
        return _SAME_AS[key]
    if key.endswith("id"):
        return None
    known = {option.replace("_", ""): option for option in (*_OPTIONS, *_FOREIGN_OPTIONS)}
    if key in known:
        return known[key]
    near = get_close_matches(key, [each for each in known if len(each) > 6 or each == "full"], n=1, cutoff=0.85)
    return known[near[0]] if near else None


def parse_texts(items: list[object]) -> list[str]:
    if len(items) > MAX_TEXTS:
        raise RequestError(413, f"The list has {len(items)} texts, and the limit is {MAX_TEXTS}. Send it in parts.")
    _refuse_near_options(dict.fromkeys(name for item in items if isinstance(item, dict) for name in item), ())
    return [
        _text(item.get("text", item.get("input")) if isinstance(item, dict) else item, f"Item {index}")
        for index, item in enumerate(items)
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
