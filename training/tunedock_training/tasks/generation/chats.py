"""Fitting a chat's reasoning and tools to a template, so that nothing is dropped and nothing is added."""

import json
import re
from functools import cached_property

from tunedock_serving.predictors.chat import MARK, QUESTION, ChatTemplate
from tunedock_training.data.conversations import Message, Messages

_EMPTY_THOUGHT = re.compile(r"\s*<think>\s*</think>\s*")
_CALL = {"type": "function", "id": "call00001", "function": {"name": "look", "arguments": {"at": "it"}}}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def around_answer(template: ChatTemplate) -> tuple[str, str]:
    """What the template writes between the prompt and a plain answer, and after that answer."""
    chat = [QUESTION, {"role": "assistant", "content": MARK}]
    lead, found, _ = (template.after_prompt(chat) or "").partition(MARK)
    return lead if found else "", (template.render(chat) or "").partition(MARK)[2]


def answer_start(template: ChatTemplate, *, thinks: bool) -> str:
    """A model that does not reason starts after the template's block for reasoning, and one that does before it."""
    lead = around_answer(template)[0]
    if thinks:
        return (
            "" if opens_thought(template.prompt([QUESTION])) else _EMPTY_THOUGHT.sub("", lead).removeprefix("</think>")
        )
    return "\n</think>\n\n" if opens_thought(template.prompt([QUESTION]) + lead) else lead


def opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def answer_text(message: Message) -> str:
    """With any reasoning before it, between the tags that reasoning models use."""
    reasoning = message.get("reasoning_content")
    return f"<think>\n{reasoning}\n</think>\n\n{message['content']}" if reasoning else str(message["content"])


def calls_text(message: Message) -> str:
    """For a template with no form of its own for them."""
    calls = (json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", []))
    return "\n".join(filter(None, [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]))


class ToolPlaces:
    """Whatever of tool use a template has no place for is written into the messages' text."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def fitted(self, messages: Messages) -> Messages:
        messages = [self._fitted(each) for each in messages]
        if "tools" in messages[0] and not self._has_tools:
            listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in messages[0].pop("tools"))
            system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
            messages.insert(0, {"role": "system", "content": f"{system}\n\n<tools>\n{listed}\n</tools>".lstrip()})
        merged: Messages = []
        for message in messages:
            if message.pop("is_result", False) and merged and merged[-1]["role"] == "user":
                merged[-1]["content"] += f"\n{message['content']}"
            else:
                merged.append(message)
        return merged

    def _fitted(self, message: Message) -> Message:
        if "tool_calls" in message and not self._has_calls:
            return {key: value for key, value in message.items() if key != "tool_calls"} | {
                "content": calls_text(message)
            }
        if message["role"] == "tool" and not self._has_calls:
            return {
                "role": "user",
                "content": f"<tool_response>\n{message['content']}\n</tool_response>",
                "is_result": True,
            }
        return dict(message)

    @cached_property
    def _has_tools(self) -> bool:
        function = {"name": MARK, "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
        return self._template.shows([QUESTION | {"tools": [{"type": "function", "function": function}]}])

    @cached_property
    def _has_calls(self) -> bool:
        call = _CALL | {"function": {"name": MARK, "arguments": {"at": "it"}}}
        result = {"role": "tool", "name": "look", "tool_call_id": _CALL["id"], "content": MARK}
        shows = self._template.shows
        return shows([QUESTION, _CALLING | {"tool_calls": [call]}]) and shows([QUESTION, _CALLING, result])
