"""A chat as the text that a model reads."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from tunedock_serving.protocol import RequestError

Chat = Sequence[Mapping[str, Any]]
"""Its first message may have the `tools` that it offers."""

MARK = "Qz7mark"
"""Stands for a text, to find where a template puts it."""
QUESTION = {"role": "user", "content": "Hello"}


class ChatTemplate:
    def __init__(self, tokenizer: Any, *, thinks: bool) -> None:
        self._tokenizer = tokenizer
        self._options = {"enable_thinking": True, "thinking": True} if thinks else {}

    def prompt(self, messages: Chat) -> str:
        """Up to where the model would start to write."""
        if (text := self.render(self._with_system(messages), add_generation_prompt=True)) is None:
            raise RequestError(400, "The model's chat template refuses these roles, or their order.")
        return text

    def after_prompt(self, messages: Chat) -> str | None:
        """The last message and its ending, unless the template writes what is before it otherwise than `prompt`."""
        before, whole = self.prompt(messages[:-1]), self.render(self._with_system(messages))
        return whole.removeprefix(before) if whole and whole.startswith(before) else None

    def shows(self, messages: Chat) -> bool:
        """Whether the template has a place for the part of `messages` that is `MARK`."""
        return MARK in (self.render(messages) or "")

    def render(self, messages: Chat, **options: Any) -> str | None:
        """None if the template refuses."""
        try:
            tools = messages[0].get("tools")
            return str(self._tokenizer.apply_chat_template(messages, tools, tokenize=False, **options, **self._options))
        except TemplateError, TypeError, ValueError:
            return None

    @cached_property
    def _has_system_role(self) -> bool:
        return self.shows([{"role": "system", "content": MARK}, QUESTION])

    def _with_system(self, messages: Chat) -> Chat:
        """Where the template refuses or drops a system message, it goes before the first question."""
        if [each["role"] for each in messages[:2]] != ["system", "user"] or self._has_system_role:
            return messages
        system, question, *rest = messages
        return [{**system, **question, "content": f"{system['content']}\n\n{question['content']}".lstrip()}, *rest]
