"""The innermost loop of every product: up to four rows by sixteen columns, held in vector registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS, COLUMNS = 4, 16
GROUP = 64
"""This many of an output's weights share a scale."""
BLOCK_BYTES = COLUMNS * (GROUP + 4)
"""A group for each column: its weights, two inputs at a time, and then its float32 scales."""
# The processor's own prefetcher stops at the end of each page.
_PREFETCH_BYTES = 2048

_INDEX = ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), 8), ir.VectorType(ir.IntType(32), 8)
_SHORTS, _WEIGHTS = ir.VectorType(ir.IntType(16), 16), ir.VectorType(ir.IntType(8), 16)


def _at(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    return builder.inttoptr(builder.add(address, offset), kind.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, 8)(None), value, _INDEX(0))
    return builder.shuffle_vector(vector, vector, _INTEGERS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _fma(builder: Any, left: Any, right: Any, total: Any) -> Any:
    return _call(builder, "llvm.fma.v8f32", _FLOATS, left, right, total)


def _add_pairs(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Two 16-bit activations times two 8-bit weights, for each of eight columns."""
    pairs = builder.bitcast(left, _SHORTS), builder.sext(right, _SHORTS)
    return builder.add(total, _call(builder, "llvm.x86.avx2.pmadd.wd", _INTEGERS, *pairs))


def _zeros(builder: Any, kind: Any, rows: int) -> list[list[Any]]:
    return [[cgutils.alloca_once_value(builder, kind(None)) for _ in range(2)] for _ in range(rows)]


def _sums(builder: Any, kind: Any, rows: list[Any], right: Any, stride: Any, steps: Any) -> list[list[Any]]:
    """Each step takes four bytes of each row: one float, or two 16-bit integers."""
    half, half_bytes, add = (_FLOATS, 32, _fma) if kind is _FLOATS else (_WEIGHTS, 16, _add_pairs)
    totals = _zeros(builder, kind, len(rows))
    with cgutils.for_range(builder, steps) as loop:
        step = builder.add(right, builder.mul(loop.index, stride))
        if kind is _INTEGERS:
            ahead = _at(builder, step, _INDEX(_PREFETCH_BYTES), _WEIGHTS.element)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, *map(_INTEGERS.element, (0, 3, 1)))
        halves = [builder.load(_at(builder, step, _INDEX(at), half), align=1) for at in (0, half_bytes)]
        for row, own in zip(rows, totals, strict=True):
            value = builder.load(_at(builder, row, builder.mul(loop.index, _INDEX(4)), kind.element), align=1)
            for total, part in zip(own, halves, strict=True):
                builder.store(add(builder, _spread(builder, value), part, builder.load(total)), total)
    return totals


def _float_sums(builder: Any, rows: list[Any], right: Any, stride: Any, steps: Any) -> list[list[Any]]:
    return _sums(builder, _FLOATS, rows, right, stride, steps)


def _grouped_sums(builder: Any, rows: list[Any], right: Any, stride: Any, groups: Any) -> list[list[Any]]:
    totals = _zeros(builder, _FLOATS, len(rows))
    with cgutils.for_range(builder, groups) as loop:
        block = builder.add(right, builder.mul(loop.index, stride))
        starts = [builder.add(row, builder.mul(loop.index, _INDEX(2 * GROUP))) for row in rows]
        exact = _sums(builder, _INTEGERS, starts, block, _INDEX(2 * COLUMNS), _INDEX(GROUP // 2))
        for side in range(2):
            scales = builder.load(_at(builder, block, _INDEX(COLUMNS * GROUP + 32 * side), _FLOATS), align=1)
            for own, total in zip(exact, totals, strict=True):
                wide = builder.sitofp(builder.load(own[side]), _FLOATS)
                builder.store(_fma(builder, wide, scales, builder.load(total[side])), total[side])
    return totals


def _tile(sums: Callable[..., list[list[Any]]]) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        count, left, left_stride, *right, out, out_stride = arguments
        for size in range(1, ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", count, _INDEX(size))):
                rows = [builder.add(left, builder.mul(left_stride, _INDEX(row))) for row in range(size)]
                for row, own in enumerate(sums(builder, rows, *right)):
                    for side, total in enumerate(own):
                        offset = builder.add(builder.mul(out_stride, _INDEX(row)), _INDEX(32 * side))
                        builder.store(builder.load(total), _at(builder, out, offset, _FLOATS), align=1)

    def tile(
        _typing: Any,
        rows: Any,
        left: Any,
        left_stride: Any,
        right: Any,
        right_stride: Any,
        steps: Any,
        out: Any,
        out_stride: Any,
    ) -> Any:
        """out = left @ right. These are addresses, and strides in bytes."""
        return types.void(*[types.int64] * 8), generate

    return intrinsic(tile)


float_tile = _tile(_float_sums)
grouped_tile = _tile(_grouped_sums)
"""From 16-bit integers on the left, and one block on the right for each step."""


def _floats_at(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.int64), generate


floats_at = intrinsic(_floats_at)
"""A pointer for `numba.carray`."""
