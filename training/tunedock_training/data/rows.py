"""What the rows of every task have in common."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray


class Rows(Protocol):
    @property
    def texts(self) -> Sequence[str]:
        """Every text on which two models should be compared."""

    @property
    def keys(self) -> NDArray[np.uint64]:
        """Equal for rows that must not be both trained and validated on."""

    @property
    def lines(self) -> NDArray[np.int64]: ...

    def take(self, which: NDArray[np.bool_]) -> Self: ...

    def __len__(self) -> int: ...
