"""For processors: the layers of BERT-style encoders, on a batch's tokens laid end to end.

Batches of like length would have no padding either, but models learn less from them than from random ones.
"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from tunedock_serving.engine.architectures import LAYER_PATHS, LayerPaths, layers_of
from tunedock_serving.engine.packed import filler_rows
from tunedock_serving.patches import replace_forward
from tunedock_training.fitting.speed import drop


def leave_out_padding(model: Any, frozen: int, *, cls_only: bool) -> None:
    """States are padded again after the `frozen` layers and after the last, which with `cls_only` gives one token."""
    layers, paths = layers_of(model), LAYER_PATHS[model.config.model_type]
    for at, layer in enumerate(layers, 1):
        is_last = at == len(layers)
        replace_forward(layer, partial(_forward, layer, paths, cls_only and is_last, is_last or at == frozen))

    latest: dict[str, _PackedLayout] = {}

    def note_texts(_: nn.Module, __: Sequence[Any], options: dict[str, Any]) -> None:
        latest["texts"] = _PackedLayout(options["attention_mask"], model.config.num_attention_heads)

    def add_texts(_: nn.Module, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        # As an argument, it is still this batch's when gradient checkpointing runs a layer again.
        return arguments, options | latest

    model.base_model.register_forward_pre_hook(note_texts, with_kwargs=True)
    getattr(model.base_model, paths.stack).register_forward_pre_hook(add_texts, with_kwargs=True)


class _PackedLayout:
    """Between a batch padded on the right, and rows of its real tokens."""

    def __init__(self, mask: Tensor, heads: int) -> None:
        self._shape, self._heads = mask.shape, heads
        real = mask.flatten().nonzero()[:, 0]
        # Nothing reads the filler, and so it gets no gradient.
        filler = real.new_zeros(filler_rows(len(real)))
        self._places = torch.cat([real, filler])
        self._rows = mask.flatten().cumsum(0) - 1
        self.firsts = self._rows.view(mask.shape)[:, 0]

        # For attention, short texts share a sequence, and a block-diagonal mask keeps them apart.
        texts, positions = mask.nonzero().T
        starts = torch.tensor(pack(mask.sum(1).tolist(), mask.shape[1]))
        slots = starts[texts] + positions
        owners = slots.new_full((int(starts.max()) // mask.shape[1] + 1, mask.shape[1]), -1).put_(slots, texts)
        self._slots = torch.cat([slots, filler])
        self._packed = torch.zeros_like(owners).put_(slots, torch.arange(len(slots)))
        self._bias = ((owners[:, :, None] != owners[:, None]) * -1e4)[:, None]

    def unpadded(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._places)

    def padded(self, rows: Tensor) -> Tensor:
        """A text's last token stands in for its padding."""
        return rows.index_select(0, self._rows).view(*self._shape, -1)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, dropout: float, position_bias: Tensor | None
    ) -> Tensor:
        queries, keys, values = (
            each.index_select(0, self._packed.flatten()).view(*self._packed.shape, self._heads, -1).transpose(1, 2)
            for each in (queries, keys, values)
        )
        # A position bias depends only on the distance between tokens, which packing keeps.
        bias = self._bias if position_bias is None else self._bias + position_bias[:1]
        scores = torch.add(bias.to(keys.dtype), queries @ keys.mT, alpha=keys.shape[3] ** -0.5)
        attended = drop(scores.softmax(-1), dropout) @ values
        return attended.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self._slots)


def pack(lengths: list[int], width: int) -> list[int]:
    """Where each text starts, among sequences of `width` tokens laid end to end. First fit, the longest text first."""
    starts, used = [0] * len(lengths), [0] * len(lengths)
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        sequence = next(at for at, taken in enumerate(used) if taken + lengths[text] <= width)
        starts[text] = sequence * width + used[sequence]
        used[sequence] += lengths[text]
    return starts


def _forward(
    layer: nn.Module,
    paths: LayerPaths,
    cls_only: bool,
    pads: bool,
    states: Tensor,
    *rest: Any,
    texts: _PackedLayout,
    **_: Any,
) -> Tensor | tuple[Tensor]:
    def through(path: str | None, values: Tensor) -> Tensor:
        return attrgetter(path)(layer)(values) if path else values

    rows = texts.unpadded(states) if states.dim() == 3 else states
    inputs = rows.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else rows
    queries, keys, values = (through(path, inputs) for path in (paths.query, paths.key, paths.value))
    dropout = attrgetter(paths.attention_dropout)(layer)
    attended = texts.attend(
        queries, keys, values, dropout.p * dropout.training, rest[1] if paths.position_bias else None
    )
    if cls_only:
        rows, attended = rows[texts.firsts], attended[texts.firsts]
    projected = through(paths.attention_output_dropout, through(paths.attention_output, attended))
    rows = through(paths.attention_norm, projected + rows)
    intermediate = through(paths.activation, through(paths.up_projection, rows))
    rows = through(paths.mlp_norm, through(paths.mlp_dropout, through(paths.down_projection, intermediate)) + rows)
    rows = rows[:, None] if cls_only else texts.padded(rows) if pads else rows
    return (rows,) if paths.position_bias else rows
