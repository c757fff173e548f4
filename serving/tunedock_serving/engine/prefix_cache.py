"""The KV caches of finished requests, from which a prompt that starts alike is copied instead of computed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunedock_serving.engine.kv_cache import KVCache

Ids = NDArray[np.int64]

_MOST_ENTRIES = 32


class Prefix(NamedTuple):
    ids: Ids
    """At least as many as the cache holds."""
    cache: KVCache

    def shared_with(self, ids: Ids) -> int:
        return common_length(self.ids[: self.cache.length], ids)


def common_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


class PrefixCache:
    def __init__(self) -> None:
        self._entries: list[Prefix] = []
        """The least recently used comes first."""

    @property
    def tokens(self) -> int:
        return sum(each.cache.capacity for each in self._entries)

    def add(self, new: Prefix) -> None:
        if new.cache.length:
            others = [
                each for each in self._entries if each.shared_with(new.ids[: new.cache.length]) < each.cache.length
            ]
            self._entries = [*others, new][-_MOST_ENTRIES:]

    def fit(self, tokens: int) -> None:
        while self._entries and self.tokens > tokens:
            del self._entries[0]

    def longest(self, ids: Ids, running: Iterable[Prefix]) -> tuple[KVCache | None, int]:
        """A cache that starts with the most of `ids`, and how many."""
        candidates = [*self._entries, *running]
        length, at = max(((each.shared_with(ids), at) for at, each in enumerate(candidates)), default=(0, 0))
        if length and at < len(self._entries):
            self._entries.append(self._entries.pop(at))
        return (candidates[at].cache if length else None), length
