"""Where tools and their calls go in a chat, the same in training and in serving."""

import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

from tunedock_serving.predictors.chat import MARK, QUESTION, Chat, ChatTemplate

Message = dict[str, Any]

EMPTY_THOUGHT = re.compile(r"\s*<think>\s*</think>\s*")
_CALL = {"type": "function", "id": "call00001", "function": {"name": MARK, "arguments": {"at": "it"}}}
_WRITTEN_CALL = re.compile(rf'{MARK}(.+?)\{{"at": ?"it"\}}', re.DOTALL)


class CallForm(NamedTuple):
    """Calls are written as: lead, name, middle, arguments in JSON, `between` and the same again, and tail."""

    lead: str
    middle: str
    between: str | None
    tail: str

    @property
    def trigger(self) -> str:
        """The start of `lead` by which a call is known in free text."""
        tag = re.match(r"<.+?>|\[.+?\]", self.lead)
        return tag[0] if tag else self.lead


_LEAD, _TAIL = '<tool_call>\n{"name": "', "}\n</tool_call>"
HERMES = CallForm(_LEAD, '", "arguments": ', f"{_TAIL}\n{_LEAD}", _TAIL)
"""For a template with no form of its own."""
_HOW_TO_CALL = f"\nTo call a tool, write:\n{_LEAD}NAME{HERMES.middle}{{...}}{_TAIL}"


def calls_text(message: Message) -> str:
    functions = (call["function"] for call in message.get("tool_calls", []))
    calls = (f"<tool_call>\n{json.dumps(each, ensure_ascii=False)}\n</tool_call>" for each in functions)
    return "\n".join(filter(None, [message["content"], *calls]))


class ToolPlaces:
    """Whatever of tool use a template has no place for is written into the messages' text."""

    def __init__(self, template: ChatTemplate, answer_start: str | None, end_tokens: Collection[str]) -> None:
        """`answer_start` is None for a model that was not trained here."""
        self._template, self._start, self._end_tokens = template, answer_start, end_tokens

    @cached_property
    def form(self) -> CallForm:
        return self._own_form or HERMES

    def fitted(self, chat: Chat) -> list[Message]:
        messages = [self._fitted(dict(each)) for each in chat]
        if "tools" in messages[0] and not self._has_tools:
            listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in messages[0].pop("tools"))
            system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
            content = f"{system}\n\n<tools>\n{listed}\n</tools>{_HOW_TO_CALL if self._start is None else ''}"
            messages.insert(0, {"role": "system", "content": content.lstrip()})
        merged: list[Message] = []
        for message in messages:
            if message.pop("is_result", False) and merged and merged[-1]["role"] == "user":
                merged[-1]["content"] += f"\n{message['content']}"
            else:
                merged.append(message)
        return merged

    def _fitted(self, message: Message) -> Message:
        if "tool_calls" in message and not self._own_form:
            message["content"] = calls_text(message)
            del message["tool_calls"]
        elif message["role"] == "tool" and not self._own_form:
            content = f"<tool_response>\n{message['content']}\n</tool_response>"
            return message | {"role": "user", "content": content, "is_result": True}
        return message

    @cached_property
    def _has_tools(self) -> bool:
        """A template that would ask for calls in a form that cannot be read has no place for them."""
        function = {"name": MARK, "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
        is_unreadable = not self._own_form and self._template.shows(_calling(1))
        return not is_unreadable and self._template.shows([QUESTION | {"tools": [_CALL | {"function": function}]}])

    @cached_property
    def _own_form(self) -> CallForm | None:
        """Found by having the template write calls. It has to show their results, and their arguments as JSON."""
        result = {"role": "tool", "name": "look", "tool_call_id": _CALL["id"], "content": "Qz7result"}
        if "Qz7result" not in (self._template.render([*_calling(1), result]) or ""):
            return None
        match self._written(1), self._written(2):
            case [lead, middle, tail], two if lead and MARK not in lead + middle + tail:
                return CallForm(lead, middle, two[2] if len(two) == 5 else None, tail)
        return None

    def _written(self, calls: int) -> list[str]:
        text = self._template.after_prompt(_calling(calls)) or ""
        text = EMPTY_THOUGHT.sub("", text.removeprefix((self._start or "").rstrip(" "))).lstrip()
        for token in self._end_tokens:
            text = text.partition(token)[0]
        return _WRITTEN_CALL.split(text.removeprefix("</think>").strip())


def _calling(count: int) -> list[Message]:
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": [_CALL] * count}]
