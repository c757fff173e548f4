"""For processors: the layers of BERT and its kin, on a batch's tokens laid end to end.

Batches of like length would have no padding either, but models learn less from them than from random ones.
"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from tunedock_serving.engine.architectures import PARTS, Parts, layers_of
from tunedock_serving.engine.packed import filler_rows
from tunedock_training.fitting.speed import drop


def leave_out_padding(model: Any, locked: int, *, first_only: bool) -> None:
    """States are padded again after the `locked` layers and after the last, which with `first_only` gives one token."""
    layers, parts = layers_of(model), PARTS[model.config.model_type]
    for at, layer in enumerate(layers, 1):
        is_last = at == len(layers)
        layer.forward = partial(_forward, layer, parts, first_only and is_last, is_last or at == locked)

    def add_texts(_: nn.Module, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        # As an argument, it is still this batch's when gradient checkpointing runs a layer again.
        return arguments, options | {"texts": _Texts(options["attention_mask"], model.config.num_attention_heads)}

    model.base_model.register_forward_pre_hook(add_texts, with_kwargs=True)


class _Texts:
    """Between a batch padded on the right, and rows of its real tokens."""

    def __init__(self, mask: Tensor, heads: int) -> None:
        self._mask, self._heads = mask, heads
        real = mask.flatten().nonzero()[:, 0]
        # Nothing reads the filler, and so it gets no gradient.
        self._places = torch.cat([real, real.new_zeros(filler_rows(len(real)))])
        self._rows = mask.flatten().cumsum(0) - 1
        self.firsts = self._rows.view(mask.shape)[:, 0]

    def unpadded(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._places)

    def padded(self, rows: Tensor) -> Tensor:
        """A text's last token stands in for its padding."""
        return rows.index_select(0, self._rows).view(*self._mask.shape, -1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, dropout: float) -> Tensor:
        """All three are padded, and so is the result."""
        queries, keys, values = (
            each.unflatten(2, (self._heads, -1)).transpose(1, 2).flatten(0, 1) for each in (queries, keys, values)
        )
        hidden = ((self._mask - 1) * 1e4).to(keys.dtype).repeat_interleave(self._heads, 0)[:, None]
        weights = torch.baddbmm(hidden, queries, keys.mT, alpha=keys.shape[2] ** -0.5).softmax(-1)
        attended = drop(weights, dropout) @ values
        return attended.view(-1, self._heads, *attended.shape[1:]).transpose(1, 2).flatten(2)


def _forward(
    layer: nn.Module, parts: Parts, first_only: bool, pads: bool, states: Tensor, *_: Any, texts: _Texts, **__: Any
) -> Tensor:
    def through(path: str | None, values: Tensor) -> Tensor:
        return attrgetter(path)(layer)(values) if path else values

    rows = texts.unpadded(states) if states.dim() == 3 else states
    inputs = rows.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else rows
    keys, values = (texts.padded(through(path, inputs)) for path in (parts.key, parts.value))
    dropout = attrgetter(parts.attention_dropout)(layer)
    attend = partial(texts.attend, keys=keys, values=values, dropout=dropout.p * dropout.training)
    if first_only:
        rows = rows[texts.firsts]
        attended = attend(through(parts.query, rows)[:, None])[:, 0]
    else:
        attended = texts.unpadded(attend(texts.padded(through(parts.query, inputs))))
    rows = through(parts.first_norm, through(parts.mix_dropout, through(parts.mix, attended)) + rows)
    widened = through(parts.activation, through(parts.widen, rows))
    rows = through(parts.second_norm, through(parts.narrow_dropout, through(parts.narrow, widened)) + rows)
    return rows[:, None] if first_only else texts.padded(rows) if pads else rows
