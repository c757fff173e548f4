"""The shape of a fast encoder: layers over a matrix with a row for each token of any number of texts."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tunedock_serving.engine.linears import Linear

Pooling = Literal["cls", "mean"]
MakeLinear = Callable[[str, Tensor, Tensor], Linear]
"""From a name that is unique in the model, a weight and a bias."""


class BatchLayout(Protocol):
    """Which rows belong to which text: packed end to end, or padded."""

    def first(self, rows: Tensor) -> Tensor:
        """The first row of each text."""

    def mean(self, rows: Tensor) -> Tensor: ...

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        cls_only: bool,
        bias: Tensor | None = None,
        window: int | None = None,
    ) -> Tensor:
        """Each is rows by heads by width. With `cls_only`, there is one query for each text.

        `bias` is added to the attention scores, and is 1 by heads by query position by key position.
        With a `window`, a token attends only to those that are at most that far away.
        """


class Encoder(Protocol):
    def positions(self, ids: Sequence[int]) -> NDArray[np.int64]: ...

    def __call__(self, ids: Tensor, positions: Tensor, layout: BatchLayout) -> Tensor:
        """One float32 row for each text."""
