"""The operators of a decoder layer. Every array is contiguous, with a row for each token."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import carray, prange
from numpy.typing import NDArray

from tunedock_serving.engine.int8.tiles import BLOCK_BYTES, COLUMNS, GROUP, ROWS, float_tile, floats_at, grouped_tile

Array = NDArray[Any]
F32 = np.float32


def _compiled[F: Callable[..., Any]](*, parallel: bool = False) -> Callable[[F], F]:
    """Sums may be reordered into vectors. NaN and infinity keep their meaning, so that an overflow shows.

    Numba's cache does not notice a change to tiles.py, unless this file is touched too.
    """
    options = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True, "cache": True}
    return cast(Callable[[F], F], numba.njit(parallel=parallel, **options))


@_compiled()
def quantize(rows: Array) -> tuple[Array, Array]:
    """To 16 bits, in which outliers do no harm. Each row gets a scale of its own, and is filled up to whole groups."""
    levels = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % GROUP), np.int16)
    steps, bits = np.empty(len(rows), F32), rows.view(np.int32)
    for row in range(len(rows)):
        # Without their signs, floats are in the order of their bits, and NaN is the highest.
        highest = np.int32(1)
        for at in range(rows.shape[1]):
            highest = max(highest, np.int32(bits[row, at] & 0x7FFFFFFF))
        steps[row] = max(np.int32(highest).view(F32), F32(1e-20)) / F32(2**15 - 2) if highest < 0x7F800000 else np.nan
        gain = F32(1) / steps[row]
        for at in range(rows.shape[1]):
            levels[row, at] = np.int32(np.rint(rows[row, at] * gain))
    return levels, steps


@_compiled(parallel=True)
def multiply(levels: Array, steps: Array, blocks: Array, bias: Array) -> Array:
    """`blocks` has a row for each sixteen outputs, and in it a block for each group of inputs."""
    count, out = len(levels), np.empty((len(levels), len(bias)), F32)
    for panel in prange(len(blocks)):
        first, groups = np.int64(panel) * COLUMNS, blocks.shape[1]
        right = blocks.ctypes.data + np.int64(panel) * blocks.strides[0]
        for row in range(0, count, ROWS):
            left = levels.ctypes.data + row * levels.strides[0]
            target = out.ctypes.data + row * out.strides[0] + 4 * first
            rows = min(ROWS, count - row)
            grouped_tile(rows, left, levels.strides[0], right, BLOCK_BYTES, groups, target, out.strides[0])
    for row in range(count):
        for at in range(len(bias)):
            out[row, at] = out[row, at] * steps[row] + bias[at]
    return out


@_compiled()
def rms_norm(rows: Array, weight: Array, epsilon: float) -> Array:
    """Over each run of numbers as long as `weight`: a whole row, or one head."""
    runs = rows.reshape(-1, len(weight))
    out = np.empty_like(runs)
    for run in range(len(runs)):
        total = F32(0)
        for at in range(len(weight)):
            total += runs[run, at] * runs[run, at]
        gain = F32(1 / np.sqrt(total / len(weight) + epsilon))
        for at in range(len(weight)):
            out[run, at] = runs[run, at] * gain * weight[at]
    return out.reshape(rows.shape)


@_compiled()
def _exp(value: Any) -> Any:
    """To six digits. The C library's takes one number at a time."""
    power = min(max(value * F32(1.442695), F32(-120)), F32(120))
    whole = np.rint(power)
    x = (power - whole) * F32(0.6931472)
    series = F32(1) + x * (F32(1) + x * (F32(0.5) + x * (F32(1 / 6) + x * (F32(1 / 24) + x * F32(1 / 120)))))
    return series * np.int32((np.int32(whole) + 127) << 23).view(F32)


@_compiled()
def swiglu(gate: Array, up: Array) -> Array:
    out = np.empty_like(gate)
    for row in range(len(gate)):
        for at in range(gate.shape[1]):
            out[row, at] = gate[row, at] * up[row, at] / (F32(1) + _exp(-gate[row, at]))
    return out


@_compiled()
def rotate(states: Array, cosines: Array, sines: Array) -> Array:
    """RoPE, on each head's two halves."""
    width = cosines.shape[1]
    heads, half = states.reshape(len(states), -1, width), width // 2
    out = np.empty_like(heads)
    for row in range(len(heads)):
        for head in range(heads.shape[1]):
            low, high, turned = heads[row, head, :half], heads[row, head, half:], out[row, head, half:]
            for at in range(half):
                out[row, head, at] = low[at] * cosines[row, at] - high[at] * sines[row, at]
                turned[at] = high[at] * cosines[row, at] + low[at] * sines[row, at]
    return out


@_compiled()
def _cache_of(place: Array, head: int, width: int) -> tuple[int, int]:
    offset = 4 * head * place[2] * width
    return place[0] + offset, place[1] + offset


@_compiled()
def store(keys: Array, values: Array, places: Array, layer: int) -> None:
    """A token's place is the addresses of its cache's keys and values, the tokens that fit there, and its position.

    A cache is layers by heads by tokens by width. Each sixteen keys are transposed, as a tile reads them.
    """
    count, heads, width = keys.shape
    for row in range(count):
        position = places[row, 3]
        for head in range(heads):
            key_address, value_address = _cache_of(places[row], layer * heads + head, width)
            panel = carray(floats_at(key_address + 4 * (position - position % COLUMNS) * width), (width, COLUMNS))
            value = carray(floats_at(value_address + 4 * position * width), width)
            for at in range(width):
                panel[at, position % COLUMNS], value[at] = keys[row, head, at], values[row, head * width + at]


@_compiled()
def _softmax(scores: Array, scale: Any) -> None:
    bits, highest = scores.view(np.int32), np.int32(-(2**31))
    for at in range(len(scores)):
        # This orders floats as integers, whose maximum can be taken in vectors.
        highest = max(highest, np.int32(bits[at] ^ (bits[at] >> 31 & 0x7FFFFFFF)))
    top, total = np.int32(highest ^ (highest >> 31 & 0x7FFFFFFF)).view(F32), F32(0)
    for at in range(len(scores)):
        scores[at] = weight = _exp((scores[at] - top) * scale)
        total += weight
    gain = F32(1) / total
    for at in range(len(scores)):
        scores[at] *= gain


@_compiled()
def _attend_group(queries: Array, keys: int, values: int, length: int, scale: Any, out: Array) -> None:
    """The heads that share one head's keys and values, for one token."""
    width, scores = queries.shape[1], np.empty((ROWS, length + COLUMNS), F32)
    stride = scores.strides[0]
    for first in range(0, len(queries), ROWS):
        rows, left = min(ROWS, len(queries) - first), queries[first:].ctypes.data
        for at in range(0, length, COLUMNS):
            target = scores[0, at:].ctypes.data
            float_tile(rows, left, 4 * width, keys + 4 * at * width, 4 * COLUMNS, width, target, stride)
        for row in range(rows):
            _softmax(scores[row, :length], scale)
        for at in range(0, width, COLUMNS):
            target = out[first, at:].ctypes.data
            float_tile(rows, scores[0].ctypes.data, stride, values + 4 * at, 4 * width, length, target, 4 * width)


@_compiled(parallel=True)
def attend(queries: Array, places: Array, layer: int, kv_heads: int, scale: float) -> Array:
    count, heads, width = queries.shape
    out, group = np.empty((count, heads, width), F32), heads // kv_heads
    for task in prange(count * kv_heads):
        # By head first, so that each thread gets short sequences and long ones.
        head, row = divmod(np.int64(task), count)
        keys, values = _cache_of(places[row], layer * kv_heads + head, width)
        own = slice(head * group, (head + 1) * group)
        _attend_group(queries[row, own], keys, values, places[row, 3] + 1, F32(scale), out[row, own])
    return out.reshape(count, heads * width)
