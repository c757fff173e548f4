"""Turning generated tokens into text, one at a time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenizers.decoders import DecodeStream

if TYPE_CHECKING:
    from llguidance import LLTokenizer

DECODED_CONTEXT = 4
"""How many of the prompt's tokens an answer is decoded after, since they can decide whether it starts with a space."""


class Detokenizer:
    def __init__(
        self, tokenizer: Any, prompt: list[int], markers: Mapping[int, str], spaces: int, vocabulary: LLTokenizer | None
    ) -> None:
        """Special tokens are left out, but for the `markers`, and so are up to `spaces` at the answer's start."""
        self._tokenizer, self._markers, self._spaces = tokenizer.backend_tokenizer, markers, spaces
        self._stream, self._vocabulary = DecodeStream(prompt[-DECODED_CONTEXT:], skip_special_tokens=True), vocabulary

    def step(self, token: int) -> str:
        text: str = (self._stream.step(self._tokenizer, token) or "") + self._markers.get(token, "")
        while self._spaces and text:
            self._spaces = self._spaces - 1 if text[0] == " " else 0
            text = text.removeprefix(" ")
        return text

    def describe(self, token: int, logprob: float) -> dict[str, Any]:
        """As OpenAI does. A token may be only some of a character's bytes."""
        known = self._vocabulary
        if known and token < known.vocab_size and not known.is_special_token(token):
            content = known.decode_bytes([token])
        else:
            content = self._tokenizer.decode([token], skip_special_tokens=False).encode()
        return {"token": content.decode(errors="replace"), "bytes": list(content), "logprob": max(logprob, -9999)}


def split_at_stop(text: str, stops: Sequence[str]) -> tuple[str, str, bool]:
    """What can be sent, what may yet become a stop string, and whether one was found."""
    if not stops:
        return text, "", False
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return text[: min(found)], "", True
    at = next((at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in stops)), len(text))
    return text[:at], text[at:], False
