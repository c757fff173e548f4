"""The layers of BERT and its kin, over rows of tokens that may belong to any number of texts."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from operator import attrgetter
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock_serving.engine.architectures import PARTS, Parts, layers_of
from tunedock_serving.engine.linears import Linear

Pooling = Literal["cls", "mean"]
MakeLinear = Callable[[str, Tensor, Tensor], Linear]
"""From a name that is unique in the model, a weight and a bias."""


class Texts(Protocol):
    """How rows of tokens make up texts."""

    def first(self, rows: Tensor) -> Tensor:
        """The first row of each text."""

    def mean(self, rows: Tensor) -> Tensor: ...

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, first_only: bool, bias: Tensor | None) -> Tensor:
        """Each is rows by heads by width. With `first_only`, there is one query for each text.

        `bias` is added to the attention scores, and is 1 by heads by query position by key position.
        """


class _Layer:
    def __init__(
        self, name: str, source: nn.Module, parts: Parts, make: MakeLinear, dtype: torch.dtype, first_only: bool
    ) -> None:
        def linear(role: str, *paths: str) -> Linear:
            modules = [attrgetter(path)(source) for path in paths]
            weight, bias = (torch.cat([getattr(module, kind) for module in modules]) for kind in ("weight", "bias"))
            return make(f"{name}.{role}", weight, bias)

        self._query = linear("query", parts.query) if first_only else None
        self._project = linear("project", *([] if first_only else [parts.query]), parts.key, parts.value)
        self._mix = linear("mix", parts.mix)
        self._widen = linear("widen", parts.widen)
        self._narrow = linear("narrow", parts.narrow)
        self._activation = attrgetter(parts.activation)(source)
        self._first_norm = deepcopy(attrgetter(parts.first_norm)(source)).to(dtype)
        self._second_norm = deepcopy(attrgetter(parts.second_norm)(source)).to(dtype)

    def __call__(self, rows: Tensor, texts: Texts, head_shape: tuple[int, int], bias: Tensor | None) -> Tensor:
        *queries, keys, values = self._project(rows).view(len(rows), -1, *head_shape).unbind(1)
        if self._query is not None:
            rows = texts.first(rows)
            queries = [self._query(rows).view(len(rows), *head_shape)]
        attended = texts.attend(queries[0], keys, values, self._query is not None, bias)
        rows = self._first_norm(self._mix(attended.flatten(1)).add_(rows))
        result: Tensor = self._second_norm(self._narrow(self._activation(self._widen(rows))).add_(rows))
        return result


class Encoder:
    def __init__(self, model: Any, pooling: Pooling, dtype: torch.dtype, make: MakeLinear) -> None:
        config, layers = model.config, layers_of(model)
        self._embeddings = model.base_model.embeddings
        self._enlarge = getattr(model.base_model, "embeddings_project", nn.Identity())
        self._pooling, self._dtype = pooling, dtype
        self._head_shape = (config.num_attention_heads, config.hidden_size // config.num_attention_heads)
        self._bias: Tensor | None = None
        if PARTS[config.model_type].position_bias:
            # Two positions are reserved. A GPU's batches are padded to a round length, which may be past the rest.
            longest = torch.empty(1, 1 << (config.max_position_embeddings - 3).bit_length(), 0, device=model.device)
            self._bias = model.base_model.encoder.compute_position_bias(longest).detach().to(dtype)
        # When only a text's first token is read, the last layer need not work out the others.
        self._layers = [
            _Layer(str(at), layer, PARTS[config.model_type], make, dtype, pooling == "cls" and layer is layers[-1])
            for at, layer in enumerate(layers)
        ]

    def positions(self, ids: Sequence[int]) -> NDArray[np.int64]:
        padding = self._embeddings.position_embeddings.padding_idx
        if padding is None:
            return np.arange(len(ids))
        # RoBERTa counts from one past the padding id, and passes over a padding token that is written in a text.
        real = np.not_equal(ids, padding)
        return np.asarray(real.cumsum() * real + padding)

    def __call__(self, ids: Tensor, positions: Tensor, texts: Texts) -> Tensor:
        """One float32 row for each text."""
        table = self._embeddings
        rows = table.word_embeddings(ids)
        if hasattr(table, "token_type_embeddings"):
            rows += table.token_type_embeddings.weight[0]
        rows = self._enlarge(table.LayerNorm(rows.add_(table.position_embeddings(positions)))).to(self._dtype)
        for layer in self._layers:
            rows = layer(rows, texts, self._head_shape, self._bias)
        return rows.float() if self._pooling == "cls" else texts.mean(rows.float())
