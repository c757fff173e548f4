"""One request to the scheduler: its tokens, its KV cache, and when it is finished."""

import math
import time
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from tunedock_serving.engine.detokenizer import Detokenizer
from tunedock_serving.engine.kv_cache import KVCache, in_blocks
from tunedock_serving.engine.sampling import Sampler
from tunedock_serving.protocol import RequestError, Result


class Request:
    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        end_ids: Collection[int],
        logits_processors: Any,
        sampler: Sampler,
        detokenizer: Detokenizer,
    ) -> None:
        self.kv_cache = KVCache(len(prompt))
        self.waiting_since: float | None = time.monotonic()
        """None from its first step on."""
        self.new_ids = prompt
        """Those that are not in the cache yet: the rest of the prompt in prefill, and the last token in decode."""
        self._ids, self._prompt_tokens, self._max_tokens, self._end_ids = list(prompt), len(prompt), max_tokens, end_ids
        self._processors, self._sampler, self._detokenizer = logits_processors, sampler, detokenizer

    @property
    def is_prefilling(self) -> bool:
        return len(self.new_ids) > 1

    @property
    def cache_tokens(self) -> int:
        """The room that it needs for its next step."""
        return in_blocks(len(self._ids))

    def preempt(self) -> None:
        """Frees its cache, which a prefill of the prompt and the answer so far will compute again."""
        self.kv_cache, self.new_ids = KVCache(len(self._ids)), list(self._ids)

    def sample(self, logits: Tensor) -> Result:
        """Adds a token. The result has the text that is now certain, and in the end why it ended and the usage."""
        if not math.isfinite(logits.numpy().max()):
            failure = RequestError(500, "The model's numbers overflowed.").as_result()
            return {"text": "", "finish_reason": "error", **failure}
        if self._processors:
            logits = self._processors(torch.tensor([self._ids]), logits[None])[0]
        token = self._sampler(logits)
        self.new_ids = [token]
        self._ids.append(token)
        generated = len(self._ids) - self._prompt_tokens
        text, stopped = ("", True) if token in self._end_ids else self._detokenizer.step(token)
        if not stopped and generated < self._max_tokens:
            return {"text": text}
        return {
            "text": text + self._detokenizer.held,
            "finish_reason": "stop" if stopped else "length",
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": generated,
        }
