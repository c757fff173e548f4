"""Continuous batching: requests join and leave between any two tokens."""

from collections.abc import Hashable
from typing import Any

import torch

from tunedock_serving.engine.decoder import Decoder
from tunedock_serving.engine.request import Request
from tunedock_serving.protocol import Result

# Chunked prefill: a long prompt takes several steps, so that it never stalls the requests that are decoding.
_PREFILL_TOKENS_PER_STEP = {"cpu": 128, "cuda": 2048}
_LEAST_CACHE_BYTES = 2**30


class Scheduler:
    def __init__(self, model: Any, decoder: Decoder) -> None:
        self.requests: dict[Hashable, Request] = {}
        """Add to it and remove from it between steps."""
        self._decoder = decoder
        self._prefill_tokens = _PREFILL_TOKENS_PER_STEP[model.device.type]
        self._cache_tokens = _cache_bytes(model) // _bytes_per_token(model)

    def step(self) -> dict[Any, Result]:
        """One token for each request whose prefill is done. Those that end are removed."""
        started = [each for each in self.requests.values() if each.kv_cache.length]
        room = self._cache_tokens - sum(each.kv_cache.capacity for each in started)
        budget = self._prefill_tokens
        scheduled: dict[Hashable, list[int]] = {}
        # Half of the budget goes to the oldest prompt, so that none starves, and the rest to the shortest.
        oldest = next((key for key, each in self.requests.items() if each.is_prefilling), None)
        for key, request in sorted(self.requests.items(), key=lambda item: (item[0] != oldest, len(item[1].new_ids))):
            count = 1 if not request.is_prefilling else budget // 2 if key == oldest else budget
            if not request.kv_cache.length:
                if not count or (request.kv_cache.capacity > room and (started or scheduled)):
                    continue
                room -= request.kv_cache.capacity
            if count:
                scheduled[key] = request.new_ids[:count]
                budget -= len(scheduled[key]) if request.is_prefilling else 0
        if not scheduled:
            return {}
        logits = self._decoder.forward([(self.requests[key].kv_cache, ids) for key, ids in scheduled.items()]).cpu()

        results = {}
        for (key, ids), row in zip(scheduled.items(), logits, strict=True):
            request = self.requests[key]
            request.new_ids = request.new_ids[len(ids) :]
            if not request.new_ids:
                results[key] = request.sample(row)
                if "finish_reason" in results[key]:
                    del self.requests[key]
        return results


def _cache_bytes(model: Any) -> int:
    if model.device.type == "cuda":
        return torch.cuda.mem_get_info(model.device)[0] * 3 // 4
    return max(_LEAST_CACHE_BYTES, int(model.get_memory_footprint()) // 2)


def _bytes_per_token(model: Any) -> int:
    config = model.config.get_text_config()
    # A state-space model has no heads, and is allowed as much as attention would take.
    queries = getattr(config, "num_attention_heads", None) or 1
    heads = getattr(config, "num_key_value_heads", None) or queries
    width = getattr(config, "head_dim", None) or config.hidden_size // queries
    return int(2 * config.num_hidden_layers * heads * width * model.dtype.itemsize)
