"""A generator's prompts as token ids, the same in training and in serving."""

from functools import cached_property
from typing import Any

from tunedock.manifest import Generation
from tunedock_serving.predictors.chat import Chat, ChatTemplate
from tunedock_serving.protocol import RequestError


class PromptEncoder:
    def __init__(self, tokenizer: Any, settings: Generation) -> None:
        self.tokenizer, self.settings = tokenizer, settings

    def text_ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text)["input_ids"])

    def prompt_ids(self, text: str) -> list[int]:
        """A bare input, in the form that the model was trained to answer."""
        if self.settings.chat:
            return self.chat_ids([{"role": "user", "content": text}])
        return self.text_ids(text + self.settings.prompt_suffix)

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, thinks=self.settings.thinks)

    def chat_ids(self, messages: Chat) -> list[int]:
        if not self.tokenizer.chat_template:
            if [message["role"] for message in messages] == ["user"]:
                return self.text_ids(messages[0]["content"] + self.settings.prompt_suffix)
            raise RequestError(400, "This model has no chat template. Send one user message, or use /v1/completions.")
        text = self.template.prompt(messages) + (self.settings.answer_start or "").rstrip(" ")
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])
