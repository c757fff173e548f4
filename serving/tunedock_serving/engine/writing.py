"""One answer as it is written: choosing each token, turning it into text, and knowing when to stop."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from torch import Tensor

from tunedock_serving.engine.decoder import Context
from tunedock_serving.protocol import RequestError, Result

DECODED_CONTEXT = 4
"""How many of the prompt's tokens an answer is decoded after, since they can decide whether it starts with a space."""


class Writing:
    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        tokenizer: Any,
        end_ids: Collection[int],
        *,
        processors: Any = None,
        spaces: int = 0,
        temperature: float = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        """`processors` are transformers' logits processors. Up to `spaces` at the answer's start are left out."""
        self._processors, self._ids, self._spaces = processors, list(prompt), spaces
        self.context = Context(len(prompt) + max_tokens)
        self.unread = prompt
        self._prompt_tokens, self._max_tokens, self._written = len(prompt), max_tokens, 0
        self._tokenizer, self._end_ids = tokenizer.backend_tokenizer, end_ids
        self._temperature, self._top_p, self._stop = temperature, top_p, stop
        self._random = torch.Generator()
        self._random.seed() if seed is None else self._random.manual_seed(seed % 2**64)
        self._stream = DecodeStream(prompt[-DECODED_CONTEXT:], skip_special_tokens=True)
        self._held = ""

    def write(self, logits: Tensor) -> Result:
        """Adds a token. The result has the text that is now certain, and in the end why it ended and the usage."""
        if not math.isfinite(logits.numpy().max()):
            return {
                "text": "",
                "finish_reason": "error",
                **RequestError(500, "The model's numbers overflowed.").as_result(),
            }
        if self._processors:
            logits = self._processors(torch.tensor([self._ids]), logits[None])[0]
        token = choose_token(logits, self._temperature, self._top_p, self._random)
        self.unread = [token]
        self._ids.append(token)
        self._written += 1
        reason = "stop" if token in self._end_ids else "length" if self._written == self._max_tokens else None
        if token not in self._end_ids:
            self._held += self._stream.step(self._tokenizer, token) or ""
        while self._spaces and self._held:
            self._spaces = self._spaces - 1 if self._held[0] == " " else 0
            self._held = self._held.removeprefix(" ")
        text, self._held, stopped = split_at_stop(self._held, self._stop)
        if not stopped and reason is None:
            return {"text": text}
        return {
            "text": text if stopped else text + self._held,
            "finish_reason": "stop" if stopped else reason,
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._written,
        }


def split_at_stop(text: str, stops: Sequence[str]) -> tuple[str, str, bool]:
    """What can be sent, what may yet become a stop string, and whether one was found."""
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return text[: min(found)], "", True
    at = next((at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in stops)), len(text))
    return text[:at], text[at:], False


def choose_token(logits: Tensor, temperature: float, top_p: float, random: torch.Generator) -> int:
    best = int(logits.numpy().argmax())
    if temperature < 1e-4:
        return best
    chances = (logits / temperature).softmax(0)
    tokens = None
    if top_p < 1:
        # Rarer tokens than these cannot be in the nucleus, and sorting a whole vocabulary would take milliseconds.
        likely = (chances >= min((1 - top_p) / len(chances), float(chances[best]))).nonzero()[:, 0]
        chances, order = chances[likely].sort(descending=True, stable=True)
        kept = int(torch.searchsorted(chances.cumsum(0), top_p)) + 1
        chances, tokens = chances[:kept], likely[order]
    totals = chances.cumsum(0)
    at = min(
        int(torch.searchsorted(totals, torch.rand((), generator=random) * totals[-1], right=True)), len(totals) - 1
    )
    return at if tokens is None else int(tokens[at])
