"""The innermost loop of every product: up to four rows by sixteen columns, held in vector registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ROWS, COLUMNS = 4, 16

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


def _add_floats(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return _call(builder, "llvm.fma.v8f32", _FLOATS, left, right, total)


def _add_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Two 16-bit activations times two 8-bit weights, for each of eight columns."""
    pairs = builder.bitcast(left, _SHORTS), builder.sext(right, _SHORTS)
    return builder.add(total, _call(builder, "llvm.x86.avx2.pmadd.wd", _INTEGERS, *pairs))


def _tile(sums: Any, right_half: Any, half_bytes: int, add: Callable[..., Any]) -> Any:
    def emit(builder: Any, count: int, arguments: Any) -> None:
        left, left_stride, right, right_stride, steps, out, out_stride = arguments
        totals = [[cgutils.alloca_once_value(builder, sums(None)) for _ in range(2)] for _ in range(count)]
        with cgutils.for_range(builder, steps) as loop:
            step = builder.add(right, builder.mul(loop.index, right_stride))
            halves = [builder.load(_at(builder, step, _INDEX(at), right_half), align=1) for at in (0, half_bytes)]
            for row, own in enumerate(totals):
                offset = builder.add(builder.mul(left_stride, _INDEX(row)), builder.mul(loop.index, _INDEX(4)))
                value = _spread(builder, builder.load(_at(builder, left, offset, sums.element), align=1))
                for total, half in zip(own, halves, strict=True):
                    builder.store(add(builder, builder.load(total), value, half), total)
        for row, own in enumerate(totals):
            for side, total in enumerate(own):
                offset = builder.add(builder.mul(out_stride, _INDEX(row)), _INDEX(32 * side))
                builder.store(builder.load(total), _at(builder, out, offset, sums), align=1)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for count in range(1, ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[0], _INDEX(count))):
                emit(builder, count, arguments[1:])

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
        """out = left @ right. These are addresses, and strides in bytes. Each step takes four bytes of each row."""
        return types.void(*[types.int64] * 8), generate

    return intrinsic(tile)


float_tile = _tile(_FLOATS, _FLOATS, 32, _add_floats)
integer_tile = _tile(_INTEGERS, _WEIGHTS, 16, _add_pairs)


def _floats_at(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.int64), generate


floats_at = intrinsic(_floats_at)
"""A pointer for `numba.carray`."""
