"""Turning generated tokens into text, one at a time, up to any stop string."""

from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

DECODED_CONTEXT = 4
"""How many of the prompt's tokens an answer is decoded after, since they can decide whether it starts with a space."""


class Detokenizer:
    def __init__(self, tokenizer: Any, prompt: list[int], stop: Sequence[str] = (), spaces: int = 0) -> None:
        """Up to `spaces` at the answer's start are left out."""
        self._tokenizer, self._stop, self._spaces = tokenizer.backend_tokenizer, stop, spaces
        self._stream = DecodeStream(prompt[-DECODED_CONTEXT:], skip_special_tokens=True)
        self.held = ""
        """Text that may yet become a stop string."""

    def step(self, token: int) -> tuple[str, bool]:
        """The text that can now be sent, and whether a stop string was found."""
        self.held += self._stream.step(self._tokenizer, token) or ""
        while self._spaces and self.held:
            self._spaces = self._spaces - 1 if self.held[0] == " " else 0
            self.held = self.held.removeprefix(" ")
        text, self.held, stopped = split_at_stop(self.held, self._stop)
        return text, stopped


def split_at_stop(text: str, stops: Sequence[str]) -> tuple[str, str, bool]:
    """What can be sent, what may yet become a stop string, and whether one was found."""
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return text[: min(found)], "", True
    at = next((at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in stops)), len(text))
    return text[:at], text[at:], False
