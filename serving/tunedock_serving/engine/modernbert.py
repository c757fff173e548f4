"""The fast encoder for ModernBERT: pre-normalisation, RoPE, sliding windows and a gated MLP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock_serving.engine.encoder import BatchLayout, MakeLinear, Pooling
from tunedock_serving.engine.linears import Linear


class _Layer:
    def __init__(self, at: int, source: Any, config: Any, make: MakeLinear, dtype: torch.dtype, cls_only: bool) -> None:
        def linear(key: str, module: nn.Linear) -> Linear:
            bias = module.weight.new_zeros(module.out_features) if module.bias is None else module.bias
            return make(f"{at}.{key}", module.weight, bias)

        self.kind, self._dtype, self._cls_only = config.layer_types[at], dtype, cls_only
        self._window = config.sliding_window if self.kind == "sliding_attention" else None
        self._heads = config.num_attention_heads
        self._qkv, self._attention_output = linear("qkv", source.attn.Wqkv), linear("attention_output", source.attn.Wo)
        self._up_projection, self._down_projection = linear("up", source.mlp.Wi), linear("down", source.mlp.Wo)
        self._attention_norm, self._mlp_norm, self._activation = source.attn_norm, source.mlp_norm, source.mlp.act

    def __call__(self, rows: Tensor, layout: BatchLayout, cos: Tensor, signed_sin: Tensor) -> Tensor:
        """The residual stream stays in float32, since a few of its channels grow very large."""
        qkv = self._qkv(self._attention_norm(rows).to(self._dtype)).view(len(rows), 3, self._heads, -1)
        both = qkv[:, :2]
        queries, keys = torch.addcmul(both * cos, both.roll(both.shape[3] // 2, 3), signed_sin).unbind(1)
        if self._cls_only:
            rows, queries = layout.first(rows), layout.first(queries)
        attended = layout.attend(queries, keys, qkv[:, 2], self._cls_only, window=self._window)
        rows = rows + self._attention_output(attended.flatten(1))
        inputs, gate = self._up_projection(self._mlp_norm(rows).to(self._dtype)).chunk(2, 1)
        return rows.add_(self._down_projection(self._activation(inputs).mul_(gate)))


class ModernBertEncoder:
    def __init__(self, model: Any, pooling: Pooling, dtype: torch.dtype, make: MakeLinear) -> None:
        backbone, self._pooling, self._dtype = model.base_model, pooling, dtype
        self._embeddings, self._rotary, self._final_norm = backbone.embeddings, backbone.rotary_emb, backbone.final_norm
        self._layers = [
            _Layer(at, layer, model.config, make, dtype, pooling == "cls" and layer is backbone.layers[-1])
            for at, layer in enumerate(backbone.layers)
        ]

    def positions(self, ids: Sequence[int]) -> NDArray[np.int64]:
        return np.arange(len(ids))

    def __call__(self, ids: Tensor, positions: Tensor, layout: BatchLayout) -> Tensor:
        rows, rotations = self._embeddings(ids), {}
        for kind in {layer.kind for layer in self._layers}:
            cos, sin = (each.to(self._dtype)[0, :, None, None] for each in self._rotary(rows, positions[None], kind))
            sin[..., : sin.shape[3] // 2].neg_()
            rotations[kind] = cos, sin
        for layer in self._layers:
            rows = layer(rows, layout, *rotations[layer.kind])
        rows = self._final_norm(rows)
        return rows if self._pooling == "cls" else layout.mean(rows)
