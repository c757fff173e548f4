"""One forward pass of a language model over the new tokens of many sequences, each with its own KV cache."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, DynamicCache

from tunedock_serving.engine.copying import share_weights
from tunedock_serving.engine.kv_cache import KVCache

_ATTENTION = "tunedock"
_FAILURES = (TypeError, ValueError, LookupError, AttributeError, RuntimeError)


Batch = Sequence[tuple[KVCache, Sequence[int]]]


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        # Its attention takes the sequences of a batch laid end to end.
        self._batching = share_weights(model)
        with suppress(*_FAILURES):
            self._batching.set_attn_implementation(_ATTENTION)
        self.batches = self._can_batch()
        self._keeps_cache = self.batches or self._can_keep_cache()

    @torch.inference_mode()
    def forward(self, batch: Batch, kept: Sequence[int]) -> Tensor:
        """Adds each sequence's new tokens to its cache, and returns the logits after the last `kept` of each."""
        if self.batches:
            logits = self._batched(batch, kept)
        else:
            run = self._one_sequence if self._keeps_cache else self._without_cache
            pairs = zip(batch, kept, strict=True)
            logits = torch.cat([run(cache, ids)[-len(ids) :][len(ids) - count :] for (cache, ids), count in pairs])
        for cache, ids in batch:
            cache.length += len(ids)
        return logits.float()

    def all_logits(self, texts: Sequence[Sequence[int]]) -> list[Tensor]:
        """The logits after each token, got as in serving: prefilled in two parts, and then decoded one by one."""
        caches = [KVCache(len(ids)) for ids in texts]
        parts: dict[KVCache, list[Tensor]] = {cache: [] for cache in caches}
        for left in (lambda count: count // 2, lambda _: 2, lambda _: 1, lambda _: 0):
            chunks = (
                ids[each.length : max(0, len(ids) - left(len(ids)))] for each, ids in zip(caches, texts, strict=True)
            )
            if batch := [(cache, ids) for cache, ids in zip(caches, chunks, strict=True) if ids]:
                counts = [len(ids) for _, ids in batch]
                logits = self.forward(batch, counts).split(counts)
                for (cache, _), each in zip(batch, logits, strict=True):
                    parts[cache].append(each)
        return [torch.cat(each) for each in parts.values()]

    def _batched(self, batch: Batch, kept: Sequence[int]) -> Tensor:
        def row(values: Any) -> Tensor:
            return torch.tensor([list(values)], dtype=torch.int64, device=self._model.device)

        rows = kept_rows(batch, kept)
        outputs = self._batching(
            input_ids=row(chain(*(ids for _, ids in batch))),
            position_ids=row(chain(*(range(cache.length, cache.length + len(ids)) for cache, ids in batch))),
            logits_to_keep=row(rows or [0])[0],
            use_cache=False,
            sequences=batch,
        )
        logits: Tensor = outputs.logits[0, : len(rows)]
        return logits

    def _one_sequence(self, cache: KVCache, ids: Sequence[int]) -> Tensor:
        if cache.transformers_cache is None:
            cache.transformers_cache = DynamicCache(config=self._model.config)
        inputs = torch.tensor([ids], device=self._model.device)
        logits: Tensor = self._model(input_ids=inputs, cache=cache.transformers_cache, use_cache=True).logits[0]
        return logits

    def _without_cache(self, cache: KVCache, ids: Sequence[int]) -> Tensor:
        """Slow, and right for any architecture."""
        cache.ids += ids
        logits: Tensor = self._model(input_ids=torch.tensor([cache.ids], device=self._model.device)).logits[0]
        return logits

    @torch.inference_mode()
    def _can_batch(self) -> bool:
        """Some architectures mix tokens outside their attention, or bias it. Trying is the one sure way to tell."""
        config = self._model.config
        if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
            return False  # The longest sequence in a batch would set the RoPE scaling for all.
        first, second = KVCache(), KVCache()
        try:
            self._batched([(first, [5, 6, 7]), (second, [8, 9])], [1, 1])
            first.length, second.length = 3, 2
            shared = self._batched([(first, [10]), (second, [11, 12])], [1, 1])
        except _FAILURES:
            return False
        # A window that is only in the model's own mask, which `_attend` does not get, would not show in a short text.
        if (window := attention_window(config)) and window not in first.windows:
            return False
        plain = torch.cat([self._without_cache(KVCache(), ids)[-1:] for ids in ([5, 6, 7, 10], [8, 9, 11, 12])])
        return bool(first.layers) and _agree(shared, plain)

    @torch.inference_mode()
    def _can_keep_cache(self) -> bool:
        """Some state-space models ignore the cache that they are given, or start afresh on several new tokens."""
        cache, parts = KVCache(), ([5, 6, 7], [8, 9], [10])
        try:
            cached = torch.cat([self._one_sequence(cache, ids) for ids in parts])
        except _FAILURES:
            return False
        return _agree(cached, self._without_cache(KVCache(), list(chain(*parts))))


def kept_rows(batch: Batch, kept: Sequence[int]) -> list[int]:
    ends = accumulate(len(ids) for _, ids in batch)
    return [row for end, count in zip(ends, kept, strict=True) for row in range(end - count, end)]


def attention_window(config: Any) -> int | None:
    """How many tokens back some of the model's layers stop looking."""
    config = config.get_text_config()
    if set(getattr(config, "layer_types", None) or ["any"]) <= {"full_attention"}:
        return None
    sizes = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size", "window_size"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _agree(logits: Tensor, expected: Tensor) -> bool:
    if logits.shape != expected.shape:
        return False
    gap = (logits.float().softmax(-1) - expected.float().softmax(-1)).abs().sum(-1).max()
    return bool(gap < (1e-3 if expected.dtype == torch.float32 else 0.3))


def _attend(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, _mask: None, *, sequences: Batch, **options: Any
) -> tuple[Tensor, None]:
    """Each input is 1 by heads by tokens by width, with the `sequences` end to end."""
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise NotImplementedError("Only plain attention is batched.")
    counts = [len(ids) for _, ids in sequences]
    window, scale = options.get("sliding_window"), options.get("scaling")
    parts = []
    for (cache, _), count, query, *new in zip(
        sequences, counts, *(each.split(counts, 2) for each in (queries, keys, values)), strict=True
    ):
        cache.windows.add(window)
        end = cache.length + count
        start = max(0, cache.length + 1 - window) if window else 0
        key, value = cache.append(module.layer_idx, *new)
        key, value = key.narrow(2, start, end - start), value.narrow(2, start, end - start)
        if count == 1:
            # Grouped-query attention: the heads of a group stand in for tokens, so that each key is read once.
            grouped = query.reshape(1, key.shape[1], -1, query.shape[3])
            parts.append(scaled_dot_product_attention(grouped, key, value, scale=scale).reshape(1, 1, -1))
            continue
        mask = torch.ones(count, end - start, dtype=torch.bool, device=key.device).tril_(cache.length - start)
        if window:
            mask.triu_(cache.length - start - window + 1)
        attended = scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
        parts.append(attended.transpose(1, 2).flatten(2))
    return torch.cat(parts, 1).unflatten(2, (queries.shape[1], -1)), None


AttentionInterface.register(_ATTENTION, _attend)
