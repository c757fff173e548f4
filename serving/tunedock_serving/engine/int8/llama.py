"""The forward pass of Llama and the families that share its layers, with no call into torch between them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunedock_serving.engine.decoder import Batch, Decoder, attention_window, kept_rows
from tunedock_serving.engine.int8.kernels import Array, attend, quantize, rms_norm, rotate, store, swiglu
from tunedock_serving.engine.int8.linear import Int8Weights
from tunedock_serving.engine.int8.tiles import COLUMNS

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


class _Layer(NamedTuple):
    attention_norm: Array
    mlp_norm: Array
    query_norm: Array | None
    key_norm: Array | None
    query: Int8Weights
    key: Int8Weights
    value: Int8Weights
    output: Int8Weights
    gate: Int8Weights
    up: Int8Weights
    down: Int8Weights

    @classmethod
    def of(cls, layer: Any) -> _Layer:
        attention, mlp = layer.self_attn, layer.mlp
        norms = [layer.input_layernorm, layer.post_attention_layernorm]
        norms += [getattr(attention, f"{part}_norm", None) for part in "qk"]
        linears = [getattr(attention, f"{part}_proj") for part in "qkvo"] + [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
        return cls(*[each and each.weight.detach().numpy() for each in norms], *[each.forward for each in linears])


def is_llama_style(model: Any, window: int) -> bool:
    config = model.config
    return (
        config.model_type in _FAMILIES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        and (attention_window(config) or window) >= window
        and not any(size % COLUMNS for size in (_head_width(model), config.hidden_size, config.intermediate_size))
    )


def _head_width(model: Any) -> int:
    return int(model.model.layers[0].self_attn.head_dim)


class LlamaDecoder(Decoder):
    batches = True

    def __init__(self, model: Any, window: int) -> None:
        """`model` has been through `quantize_linears`."""
        self._model, self._layers = model, [_Layer.of(layer) for layer in model.model.layers]
        self._epsilon, self._kv_heads = float(model.config.rms_norm_eps), model.config.num_key_value_heads
        self._width, self._norm = _head_width(model), model.model.norm.weight.detach().numpy()
        self._cache_shape = torch.empty(1, len(self._layers) * self._kv_heads, 0, self._width)
        angles = model.model.rotary_emb(self._cache_shape, torch.arange(window)[None])
        self._cosines, self._sines = (each[0].numpy() for each in angles)

    def _batched(self, batch: Batch, kept: Sequence[int]) -> Tensor:
        places = np.empty((sum(len(ids) for _, ids in batch), 4), np.int64)
        start = 0
        for cache, ids in batch:
            keys, values = cache.reserve(0, len(ids), self._cache_shape, self._cache_shape)
            places[start : start + len(ids), :3] = keys.data_ptr(), values.data_ptr(), keys.shape[2]
            places[start : start + len(ids), 3] = range(cache.length, cache.length + len(ids))
            start += len(ids)
        states = self._model.model.embed_tokens(torch.tensor(list(chain(*(ids for _, ids in batch))))).numpy()
        angles, epsilon = (self._cosines[places[:, 3]], self._sines[places[:, 3]]), self._epsilon
        for number, layer in enumerate(self._layers):
            normed = quantize(rms_norm(states, layer.attention_norm, epsilon))
            query, key = layer.query.times(normed), layer.key.times(normed)
            if layer.query_norm is not None and layer.key_norm is not None:
                query, key = rms_norm(query, layer.query_norm, epsilon), rms_norm(key, layer.key_norm, epsilon)
            store(rotate(key, *angles), layer.value.times(normed), places, number)
            attended = attend(rotate(query, *angles), places, number, self._kv_heads, self._width**-0.5)
            states += layer.output.times(quantize(attended))
            normed = quantize(rms_norm(states, layer.mlp_norm, epsilon))
            states += layer.down.times(quantize(swiglu(layer.gate.times(normed), layer.up.times(normed))))
        last = rms_norm(states[kept_rows(batch, kept)], self._norm, epsilon)
        return torch.from_numpy(self._model.lm_head.forward.times(quantize(last)))
