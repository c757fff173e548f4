"""For processors: texts laid end to end, so that no work is spent on padding."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor

from tunedock_serving.engine.attention import attention
from tunedock_serving.engine.encoder import Encoder
from tunedock_serving.engine.grouping import within_tokens

# With fewer tokens a forward pass is bound by reading the weights, and with more its activations leave the cache.
_PASS_TOKENS = 512
# Threads that each run whole forward passes. More would queue for the GIL.
_MOST_STREAMS = 4


class Packed:
    def __init__(self, encoder: Encoder, *, in_order: bool = False) -> None:
        """Unless `in_order`, the threads share out a long list's passes, and so need not wait for one another."""
        self._encoder, self._in_order = encoder, in_order

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        order, threads = sorted(range(len(texts)), key=lambda index: len(texts[index])), torch.get_num_threads()
        texts, streams = (
            [texts[index] for index in order],
            1 if self._in_order else threads // -(-threads // _MOST_STREAMS),
        )
        if streams > 1 and len(shared := _passes(texts, threads // streams)) >= streams:
            parts = _pool(streams, threads // streams).map(self._pass, shared)
        else:
            parts = map(self._pass, _passes(texts, threads))
        return torch.cat(list(parts))[torch.from_numpy(np.argsort(order))]

    @torch.inference_mode()
    def _pass(self, texts: list[Sequence[int]]) -> Tensor:
        lengths = [len(ids) for ids in texts]
        filler = [0] * filler_rows(sum(lengths))
        ids = np.fromiter(chain(*texts, filler), np.int64)
        positions = np.concatenate([*map(self._encoder.positions, texts), np.array(filler, np.int64)])
        return self._encoder(torch.from_numpy(ids), torch.from_numpy(positions), _PackedLayout(lengths))


def filler_rows(rows: int) -> int:
    """oneDNN compiles a kernel for each number of rows, so only sixteen are used between two powers of two."""
    return -rows % max(4, 1 << rows.bit_length() >> 5)


@cache
def _pool(streams: int, threads_each: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(streams, initializer=_use_threads, initargs=(threads_each,))


def _use_threads(count: int) -> None:
    """For the calling thread. Unless it has asked first, torch gives it the last count that any thread set."""
    torch.get_num_threads()
    torch.set_num_threads(count)


def _passes(texts: list[Sequence[int]], threads: int) -> list[list[Sequence[int]]]:
    return [texts[part] for part in within_tokens(map(len, texts), _PASS_TOKENS * threads)]


class _PackedLayout:
    def __init__(self, lengths: list[int]) -> None:
        self._lengths = lengths
        self._starts = np.cumsum([0, *lengths])
        # Neighbours of equal length attend in one call.
        self._runs = [(len(list(run)), length) for length, run in groupby(lengths)]

    def first(self, rows: Tensor) -> Tensor:
        return rows[self._starts[:-1]]

    def mean(self, rows: Tensor) -> Tensor:
        return torch.stack([text.mean(0) for text in rows[: self._starts[-1]].split(self._lengths)])

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        cls_only: bool,
        bias: Tensor | None = None,
        window: int | None = None,
    ) -> Tensor:
        parts = []
        query_at = key_at = 0
        for count, length in self._runs:
            asking = 1 if cls_only else length
            attended = attention(
                _by_head(queries, query_at, count, asking),
                _by_head(keys, key_at, count, length),
                _by_head(values, key_at, count, length),
                None if bias is None else bias[:, :, :asking, :length],
                window,
            )
            parts.append(attended.transpose(1, 2).flatten(0, 1))
            query_at, key_at = query_at + count * asking, key_at + count * length
        return torch.cat([*parts, queries[query_at:]])


def _by_head(rows: Tensor, start: int, count: int, length: int) -> Tensor:
    """`count` texts from the row `start` on, as texts by heads by tokens by width, in one step and with no copy."""
    (_, heads, width), row_stride = rows.shape, rows.stride(0)
    return rows.as_strided(
        (count, heads, length, width),
        (length * row_stride, width, row_stride, 1),
        int(rows.storage_offset()) + start * row_stride,
    )
