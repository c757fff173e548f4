"""The fast encoder for BERT-style models, which normalise after each residual sum."""

from collections.abc import Sequence
from copy import deepcopy
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock_serving.engine.architectures import LAYER_PATHS, LayerPaths, layers_of
from tunedock_serving.engine.encoder import BatchLayout, MakeLinear, Pooling
from tunedock_serving.engine.linears import Linear


class _Layer:
    def __init__(
        self, name: str, source: nn.Module, paths: LayerPaths, make: MakeLinear, dtype: torch.dtype, cls_only: bool
    ) -> None:
        def linear(key: str, *fused: str) -> Linear:
            modules = [attrgetter(path)(source) for path in fused]
            weight, bias = (torch.cat([getattr(module, kind) for module in modules]) for kind in ("weight", "bias"))
            return make(f"{name}.{key}", weight, bias)

        # Archives store their int8 calibration under these keys.
        self._query = linear("query", paths.query) if cls_only else None
        self._qkv = linear("project", *([] if cls_only else [paths.query]), paths.key, paths.value)
        self._attention_output = linear("mix", paths.attention_output)
        self._up_projection = linear("widen", paths.up_projection)
        self._down_projection = linear("narrow", paths.down_projection)
        self._activation = attrgetter(paths.activation)(source)
        self._attention_norm = deepcopy(attrgetter(paths.attention_norm)(source)).to(dtype)
        self._mlp_norm = deepcopy(attrgetter(paths.mlp_norm)(source)).to(dtype)

    def __call__(self, rows: Tensor, layout: BatchLayout, head_shape: tuple[int, int], bias: Tensor | None) -> Tensor:
        *queries, keys, values = self._qkv(rows).view(len(rows), -1, *head_shape).unbind(1)
        if self._query is not None:
            rows = layout.first(rows)
            queries = [self._query(rows).view(len(rows), *head_shape)]
        attended = layout.attend(queries[0], keys, values, self._query is not None, bias)
        rows = self._attention_norm(self._attention_output(attended.flatten(1)).add_(rows))
        result: Tensor = self._mlp_norm(self._down_projection(self._activation(self._up_projection(rows))).add_(rows))
        return result


class BertEncoder:
    def __init__(self, model: Any, pooling: Pooling, dtype: torch.dtype, make: MakeLinear) -> None:
        config, layers, paths = model.config, layers_of(model), LAYER_PATHS[model.config.model_type]
        self._embeddings = model.base_model.embeddings
        self._embedding_projection = getattr(model.base_model, "embeddings_project", nn.Identity())
        self._pooling, self._dtype = pooling, dtype
        self._head_shape = (config.num_attention_heads, config.hidden_size // config.num_attention_heads)
        self._bias: Tensor | None = None
        if paths.position_bias:
            # Two positions are reserved. A GPU's batches are padded to a round length, which may be past the rest.
            longest = torch.empty(1, 1 << (config.max_position_embeddings - 3).bit_length(), 0, device=model.device)
            self._bias = model.base_model.encoder.compute_position_bias(longest).detach().to(dtype)
        # With CLS pooling, the last layer computes only each text's first token.
        self._layers = [
            _Layer(str(at), layer, paths, make, dtype, pooling == "cls" and layer is layers[-1])
            for at, layer in enumerate(layers)
        ]

    def positions(self, ids: Sequence[int]) -> NDArray[np.int64]:
        padding = self._embeddings.position_embeddings.padding_idx
        if padding is None:
            return np.arange(len(ids))
        # RoBERTa counts from one past the padding id, and passes over a padding token that is written in a text.
        real = np.not_equal(ids, padding)
        return np.asarray(real.cumsum() * real + padding)

    def __call__(self, ids: Tensor, positions: Tensor, layout: BatchLayout) -> Tensor:
        table = self._embeddings
        rows = table.word_embeddings(ids)
        if hasattr(table, "token_type_embeddings"):
            rows += table.token_type_embeddings.weight[0]
        rows = table.LayerNorm(rows.add_(table.position_embeddings(positions)))
        rows = self._embedding_projection(rows).to(self._dtype)
        for layer in self._layers:
            rows = layer(rows, layout, self._head_shape, self._bias)
        return rows.float() if self._pooling == "cls" else layout.mean(rows.float())
