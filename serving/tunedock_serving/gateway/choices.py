"""An answer, or a delta of one, as a choice in OpenAI's responses."""

from itertools import accumulate
from typing import Any

from tunedock_serving.protocol import Result


def chat_choice(result: Result, before: int | None, *, streamed: bool) -> dict[str, Any]:
    """`before` is how much of its text has been sent, and None at its start."""
    message: dict[str, Any] = {"role": "assistant"} if before is None else {}
    message["content"] = result["text"] or (None if "tool_calls" in result else "")
    if result.get("reasoning"):
        message["reasoning_content"] = result["reasoning"]
    if "tool_calls" in result:
        message["tool_calls"] = [_call(piece, streamed) for piece in result["tool_calls"]]
    logprobs = {"logprobs": {"content": result["logprobs"]}} if "logprobs" in result else {}
    return {"delta" if streamed else "message": message} | logprobs


def _call(piece: dict[str, Any], streamed: bool) -> dict[str, Any]:
    call = {"function": {key: piece[key] for key in ("name", "arguments") if key in piece}}
    start = {"id": piece["id"], "type": "function"} if "id" in piece else {}
    return ({"index": piece["index"]} if streamed else {}) | start | call


def completion_choice(result: Result, before: int | None) -> dict[str, Any]:
    if not (entries := result.get("logprobs")):
        return {"text": result["text"]}
    logprobs = {
        "tokens": [each["token"] for each in entries],
        "token_logprobs": [each["logprob"] for each in entries],
        "top_logprobs": [{top["token"]: top["logprob"] for top in each["top_logprobs"]} for each in entries],
        "text_offset": list(accumulate((len(each["token"]) for each in entries[:-1]), initial=before or 0)),
    }
    return {"text": result["text"], "logprobs": logprobs}
