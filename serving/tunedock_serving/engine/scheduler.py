"""Continuous batching: requests join and leave between any two passes."""

import time
from collections.abc import Hashable
from typing import Any

from tunedock_serving.engine.decoder import Decoder
from tunedock_serving.engine.kv_cache import token_budget, token_bytes
from tunedock_serving.engine.prefix_cache import Prefix, PrefixCache, common_length
from tunedock_serving.engine.request import Request
from tunedock_serving.limits import Limits
from tunedock_serving.protocol import BUSY, RequestError, Result

# Chunked prefill: a long prompt takes several steps, so that it never stalls the requests that are decoding.
_PREFILL_TOKENS_PER_STEP = {"cpu": 128, "cuda": 2048}
# Up to this many tokens, a pass spends its time on reading the weights, and a wrong draft costs little.
_CHEAP_TOKENS = 8
_LEAST_SHARED_TOKENS = 8
_PREFIX_CACHE_BYTES = 2**30
_GRAMMAR_WAIT_SECONDS = 0.005

Deltas = dict[Any, list[Result]]


class Scheduler:
    def __init__(self, model: Any, decoder: Decoder, limits: Limits) -> None:
        self.requests: dict[Hashable, Request] = {}
        """In the order of their arrival. Add to it and remove from it between steps."""
        self.cache_tokens = token_budget(model, limits)
        """For the running requests, and whatever they leave for the prefix cache. None may grow longer than this."""
        self.prefixes = PrefixCache()
        self._decoder, self._max_wait = decoder, limits.max_wait_seconds
        self._prefill_tokens = _PREFILL_TOKENS_PER_STEP[model.device.type]
        self._prefix_tokens = _PREFIX_CACHE_BYTES // token_bytes(model)

    def step(self) -> Deltas:
        """At least one token for each request whose prefill is done. Those that end are removed."""
        results: Deltas = {}
        if scheduled := self._schedule(self._that_fit(self._that_are_ready(results))):
            batch, kept = [], []
            for key, count in scheduled.items():
                request = self.requests[key]
                batch.append(
                    (request.kv_cache, request.ids[request.kv_cache.length :][:count].tolist() + request.draft)
                )
                kept.append(1 + len(request.draft) if count == request.pending else 0)
                request.waiting_since = None
            for key, logits in zip(scheduled, self._decoder.forward(batch, kept).cpu().split(kept), strict=True):
                try:
                    if len(logits):
                        results[key] = self.requests[key].advance(logits)
                except RequestError as error:
                    results[key] = _failed(error)
        overdue = time.monotonic() - self._max_wait
        for key, request in list(self.requests.items()):
            if request.waiting_since is not None and request.waiting_since < overdue and key not in results:
                results[key] = _failed(RequestError(429, BUSY))
            if key in results and "finish_reason" in results[key][-1]:
                del self.requests[key]
                if self._decoder.batches and "error" not in results[key][-1]:
                    self.prefixes.add(Prefix(request.ids, request.kv_cache))
        return results

    def _that_are_ready(self, results: Deltas) -> dict[Hashable, Request]:
        """A request waits while its grammar compiles."""
        ready: dict[Hashable, Request] = {}
        is_idle = all(each.waiting_since is not None for each in self.requests.values())
        for key, request in self.requests.items():
            constraint, seconds = request.output.constraint, _GRAMMAR_WAIT_SECONDS * (is_idle and not ready)
            try:
                if request.waiting_since is None or not constraint or constraint.is_ready(seconds):
                    ready[key] = request
                is_idle &= key in ready
            except RequestError as error:
                results[key] = _failed(error)
        return ready

    def _that_fit(self, requests: dict[Hashable, Request]) -> dict[Hashable, Request]:
        """The oldest get their room first, so the newest is preempted, and the oldest always runs."""
        room, fitting = self.cache_tokens, {}
        for key, request in requests.items():
            if request.cache_tokens <= room:
                room -= request.cache_tokens
                fitting[key] = request
            elif request.kv_cache.length:
                request.preempt()
        self.prefixes.fit(min(room, self._prefix_tokens))
        return fitting

    def _schedule(self, requests: dict[Hashable, Request]) -> dict[Hashable, int]:
        """How many of each one's pending tokens go into this step."""
        scheduled = {key: each.pending for key, each in requests.items() if not each.is_prefilling}
        prefilling, budget = [key for key in requests if key not in scheduled], self._prefill_tokens
        # Half of the budget is for the oldest prompt, so that none starves. The shortest come next.
        shortest = sorted(prefilling[1:], key=lambda key: requests[key].pending)
        started: list[Request] = []
        for key in [*prefilling[:1], *shortest]:
            if budget and self._reuses_prefix(request := requests[key], started):
                scheduled[key] = min(request.pending, budget // 2 if shortest and not started else budget)
                budget -= scheduled[key]
                started.append(request)
        if started and started[0].pending > scheduled[prefilling[0]]:
            scheduled[prefilling[0]] = min(started[0].pending, scheduled[prefilling[0]] + budget)
        spare = _CHEAP_TOKENS - sum(scheduled.values()) if self._decoder.batches else 0
        for key, count in scheduled.items():
            if spare > 0 and count == requests[key].pending:
                requests[key].make_draft(spare)
                spare -= len(requests[key].draft)
        return scheduled

    def _reuses_prefix(self, request: Request, started: list[Request]) -> bool:
        """Copies what another request has computed. False while one is still computing what this one could copy."""
        if not self._decoder.batches:
            return True
        wanted, have = request.ids[:-1], request.kv_cache.length
        running = (Prefix(each.ids, each.kv_cache) for each in self.requests.values() if each is not request)
        source, length = self.prefixes.longest(wanted, running)
        if any(common_length(wanted, each.ids) >= max(length, have) + _LEAST_SHARED_TOKENS for each in started):
            request.waiting_since = None  # Its prompt is being computed.
            return False
        if source and length >= have + _LEAST_SHARED_TOKENS:
            request.kv_cache.start_from(source, length)
        return True


def _failed(error: RequestError) -> list[Result]:
    return [{"text": "", "finish_reason": "error", **error.as_result()}]
