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


@dataclass(eq=False)
class Context:
    """What a model has read of one text."""

    capacity: int
    length: int = 0
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    own_cache: Any = None


Feed = Sequence[tuple[Context, Sequence[int]]]


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._own_attention = model.config._attn_implementation
        self.shares_passes = self._can_share_passes()

    @torch.inference_mode()
    def advance(self, feed: Feed) -> Tensor:
        """Reads each context's new tokens, and returns the logits of the token after them."""
        logits = self._together(feed) if self.shares_passes else torch.cat([self._alone(*each) for each in feed])
        for context, ids in feed:
            context.length += len(ids)
        return logits.float()

    def _together(self, feed: Feed) -> Tensor:
        def row(values: Any) -> Tensor:
            return torch.tensor([list(values)], device=self._model.device)

        self._model.config._attn_implementation = _ATTENTION
        try:
            outputs = self._model(
                input_ids=row(chain(*(ids for _, ids in feed))),
                position_ids=row(chain(*(range(context.length, context.length + len(ids)) for context, ids in feed))),
                logits_to_keep=row(len(ids) for _, ids in feed)[0].cumsum(0) - 1,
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
        logits: Tensor = self._model(input_ids=inputs, cache=context.own_cache, use_cache=True).logits[:, -1]
        return logits

    @torch.inference_mode()
    def _can_share_passes(self) -> bool:
        """Some architectures mix tokens outside their attention, or bias it. Trying is the one sure way to tell."""
        if any(kind in str(getattr(self._model.config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
            return False  # The longest text in a pass would set the rotation for all.
        first, second = Context(8), Context(8)
        try:
            self._together([(first, [5, 6, 7]), (second, [8, 9])])
            first.length, second.length = 3, 2
            shared = self._together([(first, [10]), (second, [11, 12])])
        except (TypeError, ValueError, KeyError, AttributeError, RuntimeError):
            return False
        alone = torch.cat([self._alone(Context(8), ids) for ids in ([5, 6, 7, 10], [8, 9, 11, 12])])
        if shared.shape != alone.shape or not first.layers:
            return False
        gap = (shared.float().softmax(-1) - alone.float().softmax(-1)).abs().sum(-1).max()
        return bool(gap < (1e-2 if alone.dtype == torch.float32 else 0.3))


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
