"""One pass of a language model over the next tokens of many texts, each with an attention cache of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, DynamicCache

_ATTENTION = "tunedock"
_FAILURES = (TypeError, ValueError, LookupError, AttributeError, RuntimeError)


@dataclass(eq=False)
class Context:
    """What a model has read of one text."""

    capacity: int
    length: int = 0
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    windows: set[int | None] = field(default_factory=set)
    """The sliding windows that its layers have asked for."""
    own_cache: Any = None
    ids: list[int] = field(default_factory=list)
    """Kept only for a model that has to read them all again."""


Feed = Sequence[tuple[Context, Sequence[int]]]


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._own_attention = model.config._attn_implementation
        self.shares_passes = self._can_share_passes()
        self._keeps_cache = self.shares_passes or self._can_keep_cache()

    @torch.inference_mode()
    def advance(self, feed: Feed, *, every_token: bool = False) -> Tensor:
        """Reads each context's new tokens, and returns the logits after its last one, or after each of them."""
        if self.shares_passes:
            logits = self._together(feed, every_token)
        else:
            run = self._alone if self._keeps_cache else self._from_the_start
            logits = torch.cat([run(context, ids)[-len(ids) if every_token else -1 :] for context, ids in feed])
        for context, ids in feed:
            context.length += len(ids)
        return logits.float()

    def read(self, texts: Sequence[Sequence[int]]) -> list[Tensor]:
        """The logits after each token, got as in serving: prefilled in two parts, and then decoded one by one."""
        contexts = [Context(len(ids)) for ids in texts]
        parts: dict[Context, list[Tensor]] = {context: [] for context in contexts}
        for left in (lambda count: count // 2, lambda _: 2, lambda _: 1, lambda _: 0):
            unread = (
                ids[each.length : max(0, len(ids) - left(len(ids)))] for each, ids in zip(contexts, texts, strict=True)
            )
            if feed := [(context, ids) for context, ids in zip(contexts, unread, strict=True) if ids]:
                logits = self.advance(feed, every_token=True).split([len(ids) for _, ids in feed])
                for (context, _), each in zip(feed, logits, strict=True):
                    parts[context].append(each)
        return [torch.cat(each) for each in parts.values()]

    def _together(self, feed: Feed, every_token: bool = False) -> Tensor:
        def row(values: Any) -> Tensor:
            return torch.tensor([list(values)], device=self._model.device)

        self._model.config._attn_implementation = _ATTENTION
        try:
            outputs = self._model(
                input_ids=row(chain(*(ids for _, ids in feed))),
                position_ids=row(chain(*(range(context.length, context.length + len(ids)) for context, ids in feed))),
                logits_to_keep=0 if every_token else row(len(ids) for _, ids in feed)[0].cumsum(0) - 1,
                use_cache=False,
                feed=feed,
            )
        finally:
            self._model.config._attn_implementation = self._own_attention
        logits: Tensor = outputs.logits[0]
        return logits

    def _alone(self, context: Context, ids: Sequence[int]) -> Tensor:
        if context.own_cache is None:
            context.own_cache = DynamicCache(config=self._model.config)
        inputs = torch.tensor([ids], device=self._model.device)
        logits: Tensor = self._model(input_ids=inputs, cache=context.own_cache, use_cache=True).logits[0]
        return logits

    def _from_the_start(self, context: Context, ids: Sequence[int]) -> Tensor:
        """Slow, and right for any architecture."""
        context.ids += ids
        logits: Tensor = self._model(input_ids=torch.tensor([context.ids], device=self._model.device)).logits[0]
        return logits

    @torch.inference_mode()
    def _can_share_passes(self) -> bool:
        """Some architectures mix tokens outside their attention, or bias it. Trying is the one sure way to tell."""
        config = self._model.config
        if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
            return False  # The longest text in a pass would set the rotation for all.
        first, second = Context(8), Context(8)
        try:
            self._together([(first, [5, 6, 7]), (second, [8, 9])])
            first.length, second.length = 3, 2
            shared = self._together([(first, [10]), (second, [11, 12])])
        except _FAILURES:
            return False
        # A window that is only in the model's own mask, which `_attend` does not get, would not show in a short text.
        if (window := attention_window(config)) and window not in first.windows:
            return False
        plain = torch.cat([self._from_the_start(Context(8), ids)[-1:] for ids in ([5, 6, 7, 10], [8, 9, 11, 12])])
        return bool(first.layers) and _agree(shared, plain)

    @torch.inference_mode()
    def _can_keep_cache(self) -> bool:
        """Some state-space models pass over the cache that they are given, or start afresh on several new tokens."""
        context, parts = Context(8), ([5, 6, 7], [8, 9], [10])
        try:
            cached = torch.cat([self._alone(context, ids) for ids in parts])
        except _FAILURES:
            return False
        return _agree(cached, self._from_the_start(Context(8), list(chain(*parts))))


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
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, _mask: None, *, feed: Feed, **options: Any
) -> tuple[Tensor, None]:
    """Each input is 1 by heads by tokens by width, with the texts of `feed` end to end."""
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise NotImplementedError("Only plain attention is shared.")
    counts = [len(ids) for _, ids in feed]
    window, scale = options.get("sliding_window"), options.get("scaling")
    parts = []
    for (context, _), count, query, *new in zip(
        feed, counts, *(each.split(counts, 2) for each in (queries, keys, values)), strict=True
    ):
        if module.layer_idx not in context.layers:
            first, second = (each.new_empty(1, each.shape[1], context.capacity, each.shape[3]) for each in new)
            context.layers[module.layer_idx] = first, second
            context.windows.add(window)
        end = context.length + count
        start = max(0, context.length + 1 - window) if window else 0
        key, value = context.layers[module.layer_idx]
        key.narrow(2, context.length, count).copy_(new[0])
        value.narrow(2, context.length, count).copy_(new[1])
        key, value = key.narrow(2, start, end - start), value.narrow(2, start, end - start)
        if count == 1:
            # The heads that share a key ask as if they were tokens, so that each key is read once.
            grouped = query.reshape(1, key.shape[1], -1, query.shape[3])
            parts.append(scaled_dot_product_attention(grouped, key, value, scale=scale).reshape(1, 1, -1))
            continue
        mask = torch.ones(count, end - start, dtype=torch.bool, device=key.device).tril_(context.length - start)
        if window:
            mask.triu_(context.length - start - window + 1)
        attended = scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
        parts.append(attended.transpose(1, 2).flatten(2))
    return torch.cat(parts, 1).unflatten(2, (queries.shape[1], -1)), None


AttentionInterface.register(_ATTENTION, _attend)
