"""Continuous batching: answers join and leave between any two tokens."""

from collections.abc import Hashable
from typing import Any

import torch

from tunedock_serving.engine.decoder import Decoder
from tunedock_serving.engine.writing import Writing
from tunedock_serving.protocol import Result

# A long prompt is read over several steps, so that it never stalls the answers that are under way.
_PROMPT_TOKENS_PER_STEP = {"cpu": 128, "cuda": 2048}
_LEAST_CACHE_BYTES = 2**30


class Scheduler:
    def __init__(self, model: Any) -> None:
        self.writings: dict[Hashable, Writing] = {}
        """Add to it and remove from it between steps."""
        self._decoder = Decoder(model)
        self._prompt_tokens = _PROMPT_TOKENS_PER_STEP[model.device.type]
        self._cache_tokens = _cache_bytes(model) // _bytes_per_token(model)

    def step(self) -> dict[Any, Result]:
        """One token for each answer whose prompt has been read. Those that end are removed."""
        started = [each for each in self.writings.values() if each.context.length]
        room = self._cache_tokens - sum(each.context.capacity for each in started)
        allowance = self._prompt_tokens
        taken: dict[Hashable, list[int]] = {}
        # Half of the allowance goes to the oldest prompt, so that none starves, and the rest to the shortest.
        oldest = next((key for key, each in self.writings.items() if len(each.unread) > 1), None)
        for key, writing in sorted(self.writings.items(), key=lambda item: (item[0] != oldest, len(item[1].unread))):
            count = 1 if len(writing.unread) == 1 else allowance // 2 if key == oldest else allowance
            if not writing.context.length:
                if not count or (writing.context.capacity > room and (started or taken)):
                    continue
                room -= writing.context.capacity
            if count:
                taken[key] = writing.unread[:count]
                allowance -= len(taken[key]) if len(writing.unread) > 1 else 0
        if not taken:
            return {}
        logits = self._decoder.advance([(self.writings[key].context, ids) for key, ids in taken.items()]).cpu()

        results = {}
        for (key, ids), row in zip(taken.items(), logits, strict=True):
            writing = self.writings[key]
            writing.unread = writing.unread[len(ids) :]
            if not writing.unread:
                results[key] = writing.write(row)
                if "finish_reason" in results[key]:
                    del self.writings[key]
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
