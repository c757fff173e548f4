"""One request to the scheduler: its tokens, its KV cache, and when it is finished."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from tunedock_serving.engine.kv_cache import KVCache, in_blocks
from tunedock_serving.engine.output import Output
from tunedock_serving.engine.sampling import Sampler
from tunedock_serving.protocol import RequestError, Result


class Request:
    def __init__(self, output: Output, logits_processors: Any, sampler: Sampler) -> None:
        self.kv_cache = KVCache(len(output.prompt))
        self.waiting_since: float | None = time.monotonic()
        """None from its first step on."""
        self.new_ids = output.prompt
        """Those that are not in the cache yet: the rest of the prompt in prefill, and the last token in decode."""
        self._ids, self._output = list(output.prompt), output
        self._processors, self._sampler = logits_processors, sampler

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
        return self._output.add(token)
