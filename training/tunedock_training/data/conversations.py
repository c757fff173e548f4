"""A cell that holds a chat, in OpenAI's form or ShareGPT's."""

import json
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock_training.data.columns import as_list
from tunedock_training.data.tables import cell_text, indented_text

Message = dict[str, Any]
"""A `role` and a `content`, and perhaps `tool_calls`, `reasoning_content`, or a `weight` of 0 if it is not learnt."""
Messages = list[Message]
"""The first may also have the `tools` that the whole chat offers."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bing", "bard", "bot", "model", "ai", "function_call"), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "tool_response", "function_response"), "tool"),
}
REASONING_NAMES = ("reasoning_content", "reasoning", "thinking")
_EXAMPLE = '[{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]'


def from_json(cell: Any) -> Any:
    """A list or an object may be written out in a cell of text."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        try:
            return json.loads(cell)
        except ValueError, RecursionError:
            pass
    return cell


def holds_messages(cell: Any) -> bool:
    match from_json(cell):
        case {"role": _, "content": _} | {"from": _, "value": _} | [{"role": _} | {"from": _, "value": _}, *_]:
            return True
    return False


def read_messages(path: Path, line: int, cell: Any) -> Messages:
    turns = from_json(cell) if cell and str(cell).strip() else []
    turns = [turns] if isinstance(turns, dict) else turns
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise UserError(f"{path}, line {line}, has no list of messages. Write it in JSON, as {_EXAMPLE}.")
    return [read_message(path, line, turn) for turn in turns]


def read_message(path: Path, line: int, turn: dict[str, Any]) -> Message:
    # Parquet gives every message each key that any has.
    turn = {key: value for key, value in turn.items() if value is not None}
    named = str(turn.get("role", turn.get("from"))).strip().lower()
    if (role := _ROLES.get(named)) is None:
        raise UserError(f"{path}, line {line}, has the role {named[:40]!r}. Use system, user, assistant or tool.")
    content = turn.get("content", turn.get("value"))
    calls = from_json(content if named == "function_call" else turn.get("tool_calls") or turn.get("function_call"))
    reasoning = [cell_text(path, line, turn.get(name)) for name in REASONING_NAMES]
    if role == "tool" and isinstance(content, dict | list) and not _are_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, list):
        reasoning += [cell_text(path, line, part.get("thinking")) for part in content if isinstance(part, dict)]
        content = "".join(_part_text(path, line, part) for part in content)
    message: Message = {
        "role": role,
        "content": (indented_text if role == "assistant" else cell_text)(path, line, content),
    }
    if calls:
        message["tool_calls"] = [_call(path, line, each) for each in as_list(calls)]
        message["content"] *= named != "function_call"
    if any(reasoning):
        message["reasoning_content"] = "\n".join(filter(None, reasoning))
    if role == "assistant" and not _is_learnt(path, line, turn):
        message["weight"] = 0
    return message | {key: turn[key] for key in ("name", "tool_call_id", "tools") if key in turn}


def read_tools(path: Path, line: int, cell: Any) -> list[dict[str, Any]]:
    tools = [from_json(tool) for tool in as_list(from_json(cell))]
    if not all(isinstance(tool, dict) for tool in tools):
        raise UserError(f"{path}, line {line}, has tools that are no list of JSON objects. Write them as OpenAI does.")
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]


def up_to_last_answer(messages: Messages) -> Messages:
    """Empty if there is no answer to learn from, or a question or an answer is empty."""
    answers = [at for at, each in enumerate(messages) if at and each["role"] == "assistant" and "weight" not in each]
    kept = messages[: answers[-1] + 1] if answers else []
    filled = (each["content"] or "tool_calls" in each or each["role"] in ("system", "tool") for each in kept)
    return kept if all(filled) else []


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content)


def _part_text(path: Path, line: int, part: Any) -> str:
    match part:
        case (str() as text) | {"text": str() as text}:
            return str(text)
        case {"type": "thinking"}:
            return ""
    kind = str(part.get("type") if isinstance(part, dict) else part)[:40]
    raise UserError(f"{path}, line {line}, has a part of the type {kind!r}, and only text can be learnt. Remove it.")


def _call(path: Path, line: int, call: Any) -> dict[str, Any]:
    """As transformers' chat templates take it, with the arguments as an object."""
    match call:
        case {"function": {"name": str() as name, **rest}} | {"name": str() as name, **rest}:
            function = {"name": name, "arguments": from_json(rest.get("arguments") or rest.get("parameters") or {})}
            return {"type": "function", "function": function} | ({"id": call["id"]} if call.get("id") else {})
    raise UserError(f"{path}, line {line}, has a tool call with no function's name. Write it as OpenAI does.")


def _is_learnt(path: Path, line: int, turn: dict[str, Any]) -> bool:
    """By OpenAI's key, Axolotl's, ms-swift's and torchtune's."""
    flags = [turn.get(key, 1) for key in ("weight", "train", "training", "loss")] + [not turn.get("masked")]
    marks = [
        {"0": False, "false": False, "1": True, "true": True}.get(str(f).lower().removesuffix(".0")) for f in flags
    ]
    if None in marks:
        raise UserError(f"{path}, line {line}, has a message whose weight is neither 0 nor 1. Write one of those.")
    return all(marks)
