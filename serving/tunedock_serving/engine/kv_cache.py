"""One sequence's keys and values, and how much room all sequences have."""

import math
import mmap
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tunedock.memory import MIB, held_bytes, kv_cache_room
from tunedock_serving.engine.stored_weights import is_large
from tunedock_serving.limits import Limits
from tunedock_serving.machine import this_machine

BLOCK_TOKENS = 128
# The int8 decoder interleaves the keys of this many tokens.
_COPIED_TOGETHER = 16
_CUDA_CONTEXT_BYTES = 2**30


def in_blocks(tokens: int) -> int:
    return BLOCK_TOKENS * math.ceil(tokens / BLOCK_TOKENS)


@dataclass(eq=False)
class KVCache:
    expected: int = 0
    """How many tokens to make room for at first. Past that, it grows a block at a time."""
    length: int = 0
    layers: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)
    windows: set[int | None] = field(default_factory=set)
    """The sliding windows that its layers have asked for."""
    transformers_cache: Any = None
    ids: list[int] = field(default_factory=list)
    """Kept only for a model that cannot use a cache."""

    def append(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Each is 1 by heads by tokens by width. So are the results, which have unused room at their end."""
        stored = self.reserve(layer, keys.shape[2], keys, values)
        stored[0].narrow(2, self.length, keys.shape[2]).copy_(keys)
        stored[1].narrow(2, self.length, keys.shape[2]).copy_(values)
        return stored

    def reserve(self, layer: int, count: int, *like: Tensor) -> tuple[Tensor, ...]:
        """The layer's keys and values, with room for `count` more tokens."""
        stored = self.layers.get(layer, ())
        if not stored or stored[0].shape[2] < self.length + count:
            self.layers[layer] = self._grown(stored or like, self.length if stored else 0, self.length + count)
        return self.layers[layer]

    def start_from(self, other: KVCache, length: int) -> None:
        """Copies its first tokens."""
        self.layers = {layer: self._grown(stored, length, length) for layer, stored in other.layers.items()}
        self.length = length

    def _grown(self, stored: tuple[Tensor, ...], length: int, tokens: int) -> tuple[Tensor, ...]:
        grown = tuple(_allocate(each, in_blocks(max(self.expected, tokens))) for each in stored)
        whole = length + -length % _COPIED_TOGETHER
        for old, new in zip(stored, grown, strict=True):
            new[:, :, :whole] = old[:, :, :whole]
        return grown

    @property
    def capacity(self) -> int:
        return max((keys.shape[2] for keys, _ in self.layers.values()), default=0)


def _allocate(like: Tensor, tokens: int) -> Tensor:
    shape = (1, like.shape[1], tokens, like.shape[3])
    if like.is_cuda:
        return like.new_empty(shape)
    # Mapped pages go back to the system when they are freed. On the heap, growing caches would leave holes.
    pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def head_counts(config: Any) -> tuple[int, int]:
    """Of queries, and of keys and values. A state-space model has none, and counts as having one."""
    config = config.get_text_config()
    queries = getattr(config, "num_attention_heads", None) or 1
    return queries, getattr(config, "num_key_value_heads", None) or queries


def values_per_token(config: Any) -> int:
    config, (queries, heads) = config.get_text_config(), head_counts(config)
    width = getattr(config, "head_dim", None) or config.hidden_size // queries
    return int(2 * config.num_hidden_layers * heads * width)


def token_bytes(model: Any) -> int:
    return int(values_per_token(model.config) * model.dtype.itemsize)


def token_budget(model: Any, limits: Limits) -> int:
    """How many tokens the caches of all requests may hold together."""
    if model.device.type == "cuda":
        free, total = torch.cuda.mem_get_info(model.device)
        own = limits.gpu_share * total - _CUDA_CONTEXT_BYTES - torch.cuda.memory_reserved(model.device)
        # The rest is for activations and the allocator's gaps.
        room = int(min(free, own) * 3 / 4)
    elif limit := limits.memory_mib * MIB if limits.memory_mib else this_machine().memory_limit:
        room = kv_cache_room(limit, _held_bytes(model))
    else:
        room = this_machine().memory // 2
    blocks = room // (token_bytes(model) * BLOCK_TOKENS)
    return max(1, int(blocks)) * BLOCK_TOKENS


def _held_bytes(model: Any) -> int:
    if getattr(model, "is_loaded_in_4bit", False):
        return 2 * int(model.get_memory_footprint())
    return held_bytes(model.num_parameters(), "bfloat16" if is_large(model) else "float32")
