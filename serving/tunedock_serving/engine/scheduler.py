"""Continuous batching: requests join and leave between any two tokens."""

import time
from collections.abc import Hashable
from typing import Any

from tunedock_serving.engine.decoder import Decoder
from tunedock_serving.engine.kv_cache import token_budget
from tunedock_serving.engine.request import Request
from tunedock_serving.limits import Limits
from tunedock_serving.protocol import BUSY, RequestError, Result

# Chunked prefill: a long prompt takes several steps, so that it never stalls the requests that are decoding.
_PREFILL_TOKENS_PER_STEP = {"cpu": 128, "cuda": 2048}


class Scheduler:
    def __init__(self, model: Any, decoder: Decoder, limits: Limits) -> None:
        self.requests: dict[Hashable, Request] = {}
        """In the order of their arrival. Add to it and remove from it between steps."""
        self.cache_tokens = token_budget(model, limits)
        """No request may grow longer than this."""
        self._decoder, self._max_wait = decoder, limits.max_wait_seconds
        self._prefill_tokens = _PREFILL_TOKENS_PER_STEP[model.device.type]

    def step(self) -> dict[Any, Result]:
        """One token for each request whose prefill is done. Those that end are removed."""
        results: dict[Hashable, Result] = {}
        if scheduled := self._schedule(self._that_fit()):
            logits = self._decoder.forward([(self.requests[key].kv_cache, ids) for key, ids in scheduled.items()])
            for (key, ids), row in zip(scheduled.items(), logits.cpu(), strict=True):
                request = self.requests[key]
                request.new_ids, request.waiting_since = request.new_ids[len(ids) :], None
                if not request.new_ids:
                    results[key] = request.sample(row)
        overdue = time.monotonic() - self._max_wait
        for key, request in list(self.requests.items()):
            if request.waiting_since is not None and request.waiting_since < overdue:
                results[key] = {"text": "", "finish_reason": "error", **RequestError(429, BUSY).as_result()}
            if "finish_reason" in results.get(key, ()):
                del self.requests[key]
        return results

    def _that_fit(self) -> dict[Hashable, Request]:
        """The oldest get their room first, so the newest is preempted, and the oldest always runs."""
        room, fitting = self.cache_tokens, {}
        for key, request in self.requests.items():
            if request.cache_tokens <= room:
                room -= request.cache_tokens
                fitting[key] = request
            elif request.kv_cache.length:
                request.preempt()
        return fitting

    def _schedule(self, requests: dict[Hashable, Request]) -> dict[Hashable, list[int]]:
        """The tokens of each that go into this step."""
        scheduled = {key: each.new_ids for key, each in requests.items() if not each.is_prefilling}
        prefilling, budget = [key for key, each in requests.items() if each.is_prefilling], self._prefill_tokens
        # Half of the budget is for the oldest prompt, so that none starves. The shortest come next.
        shortest = sorted(prefilling[1:], key=lambda key: len(requests[key].new_ids))
        for key in [*prefilling[:1], *shortest]:
            if count := budget // 2 if shortest and key == prefilling[0] else budget:
                scheduled[key] = requests[key].new_ids[:count]
                budget -= len(scheduled[key])
        return scheduled
