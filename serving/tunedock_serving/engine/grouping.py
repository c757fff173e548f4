"""Which texts share a forward pass."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray


def within_tokens(lengths: Iterable[int], most: int) -> Iterator[slice]:
    """Runs of neighbouring texts that have at most `most` tokens, padding aside, or are one text."""
    start, tokens = 0, 0
    for at, length in enumerate(lengths):
        if at > start and tokens + length > most:
            yield slice(start, at)
            start, tokens = at, 0
        tokens += length
    yield slice(start, None)


def group_by_length(lengths: ArrayLike, spare_padding: float, budget: float = math.inf) -> Iterator[NDArray[np.intp]]:
    """Positions in groups of like length, the shortest first.

    A group is split where that saves the most padding, for as long as that is over `spare_padding` tokens. Then it is
    cut into batches of at most `budget` tokens, padding included.
    """
    sizes = np.asarray(lengths)
    groups = [sizes.argsort(kind="stable")] if len(sizes) else []
    while groups:
        group = groups.pop()
        longest = sizes[group[-1]]
        saved = (longest - sizes[group]) * np.arange(1, len(group) + 1)
        if saved[cut := int(saved.argmax())] > spare_padding:
            groups += [group[cut + 1 :], group[: cut + 1]]
        else:
            rows = max(1, int(min(len(group), budget / max(longest, 1))))
            yield from np.array_split(group, -(-len(group) // rows))
