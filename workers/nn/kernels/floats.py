"""Adds to Numba what the CPU kernels need: half-precision numbers, short vectors, and an exponential that vectorizes.

NumPy has no bfloat16, so arrays hold bf16 as uint16 and fp16 as int16.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import numpy.typing as npt
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Array = npt.NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

_STORED_AS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16}
_I32, _F32 = ir.IntType(32), ir.FloatType()
# NaN and infinity keep their meaning. Nor may the compiler reorder sums: it optimizes the code that it caches once more
# than the code that it runs at once, and the two would round differently.
_FLAGS = ("contract", "nsz")
_SUM_LANES = 16
f32 = np.float32
# The part of a matrix product that `tile` sums in the processor's registers.
TILE_ROWS, TILE_COLUMNS = 4, 32 if torch.cpu.get_capabilities().get("avx512_f") else 16


def compiled(parallel: bool = False) -> Callable[[F], F]:
    options = {"fastmath": {*_FLAGS}, "error_model": "numpy", "nogil": True, "cache": True, "parallel": parallel}
    return cast(Callable[[F], F], numba.njit(**options))


def view(tensor: torch.Tensor) -> Array:
    return tensor.view(_STORED_AS.get(tensor.dtype, tensor.dtype)).numpy()


def _to_float32(builder: Any, value: Any, stored: Any) -> Any:
    """Widen one stored number, or a vector of them."""

    def like(element: Any) -> Any:
        return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element

    if stored == types.uint16:
        return builder.bitcast(builder.shl(builder.zext(value, like(_I32)), like(_I32)(16)), like(_F32))
    if stored == types.int16:
        return builder.fpext(builder.bitcast(value, like(ir.HalfType())), like(_F32))
    return value


def _widen(_: Any, stored: Any) -> Any:
    return types.float32(stored), lambda context, builder, signature, args: _to_float32(builder, args[0], stored)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """A pointer to `count` elements of a contiguous array, from a flat index."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer())


def _repeated(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(_F32, count)(None), value, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, count)(None))


def _dot(_: Any, floats: Any, i: Any, stored: Any, j: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = builder.load(_vector_at(context, builder, floats, args[0], args[1], lanes.literal_value), align=1)
        y = builder.load(_vector_at(context, builder, stored, args[2], args[3], lanes.literal_value), align=1)
        return _folded(builder, builder.fmul(x, _to_float32(builder, y, stored.dtype), flags=_FLAGS))

    return types.float32(floats, types.int64, stored, types.int64, lanes), emit


def _folded(builder: Any, vector: Any) -> Any:
    """Sums a vector whose length is a power of two, half upon half."""
    while half := vector.type.count // 2:
        places = (ir.VectorType(_I32, half)([*range(first, first + half)]) for first in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, each) for each in places), flags=_FLAGS)
    return builder.extract_element(vector, _I32(0))


def _sum_vectors(_: Any, floats: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = cgutils.alloca_once_value(builder, ir.VectorType(_F32, _SUM_LANES)(None))
        with cgutils.for_range(builder, args[1]) as loop:
            first = builder.mul(loop.index, loop.index.type(_SUM_LANES))
            at = _vector_at(context, builder, floats, args[0], first, _SUM_LANES)
            builder.store(builder.fadd(builder.load(sums), builder.load(at, align=1)), sums)
        return _folded(builder, builder.load(sums))

    return types.float32(floats, types.int64), emit


def _add_scaled(_: Any, floats: Any, i: Any, stored: Any, j: Any, lanes: Any, scale: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = _vector_at(context, builder, floats, args[0], args[1], lanes.literal_value)
        y = builder.load(_vector_at(context, builder, stored, args[2], args[3], lanes.literal_value), align=1)
        x, scales = builder.load(target, align=1), _repeated(builder, args[5], lanes.literal_value)
        product = builder.fmul(scales, _to_float32(builder, y, stored.dtype), flags=_FLAGS)
        builder.store(builder.fadd(x, product, flags=_FLAGS), target, align=1)
        return context.get_dummy_value()

    return types.none(floats, types.int64, stored, types.int64, lanes, types.float32), emit


def _tile(_: Any, out: Any, left: Any, right: Any, row: Any, column: Any, depth: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def at(matrix: int, i: Any, j: Any, count: int) -> Any:
            kind, array = signature.args[matrix], args[matrix]
            width = builder.extract_value(context.make_array(kind)(context, builder, array).shape, 1)
            return _vector_at(context, builder, kind, array, builder.add(builder.mul(i, width), j), count)

        rows = [builder.add(args[3], args[3].type(offset)) for offset in range(TILE_ROWS)]
        sums = [cgutils.alloca_once_value(builder, ir.VectorType(_F32, TILE_COLUMNS)(None)) for _ in rows]
        with cgutils.for_range(builder, args[5]) as loop:
            y = builder.load(at(2, loop.index, args[4], TILE_COLUMNS), align=1)
            for i, total in zip(rows, sums, strict=True):
                x = builder.extract_element(builder.load(at(1, i, loop.index, 1)), _I32(0))
                product = builder.fmul(_repeated(builder, x, TILE_COLUMNS), y, flags=_FLAGS)
                builder.store(builder.fadd(builder.load(total), product, flags=_FLAGS), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), at(0, i, args[4], TILE_COLUMNS), align=1)
        return context.get_dummy_value()

    return types.none(out, left, right, types.int64, types.int64, types.int64), emit


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(_vector_at(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [at.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [at, _I32(0), _I32(2), _I32(1)])  # to read, into L2, as data
        return context.get_dummy_value()

    return types.none(array, types.int64), emit


def _narrow(_: Any, value: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if like.dtype == types.uint16:
            # Adding half of the dropped bits' range rounds to nearest.
            rounded = builder.add(builder.bitcast(args[0], _I32), _I32(0x8000))
            return builder.trunc(builder.lshr(rounded, _I32(16)), ir.IntType(16))
        if like.dtype == types.int16:
            return builder.bitcast(builder.fptrunc(args[0], ir.HalfType()), ir.IntType(16))
        return args[0]

    return like.dtype(types.float32, like), emit


def _power_of_two(_: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _I32), _I32(127))
        return builder.bitcast(builder.shl(biased, _I32(23)), _F32)

    return types.float32(types.float32), emit


widen = intrinsic(_widen)  # a stored number to float32
narrow = intrinsic(_narrow)  # float32 to the format of an array
power_of_two = intrinsic(_power_of_two)
# On floats[i : i + n] and stored[j : j + n], as one vector of a constant n `lanes`.
dot = intrinsic(prefer_literal=True)(_dot)
add_scaled = intrinsic(prefer_literal=True)(_add_scaled)
tile = intrinsic(_tile)  # of out = left[:, :depth] @ right[:depth], from a row and a column on
prefetch = intrinsic(_prefetch)
sum_vectors = intrinsic(_sum_vectors)  # the first so many of _SUM_LANES floats


@compiled()
def sum_of(floats: Array) -> Any:
    total = sum_vectors(floats, len(floats) // _SUM_LANES)
    for i in range(len(floats) - len(floats) % _SUM_LANES, len(floats)):
        total += floats[i]
    return total


@compiled()
def exp(x: Any) -> Any:
    """e**x for x <= 0, to a relative error of 1e-6 where it matters: 2**n times a series in the remainder."""
    x = f32(-80) if x < f32(-80) else x
    n = np.rint(x * f32(1.442695041))
    r = x - n * f32(0.6931471806)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))) * power_of_two(n)
