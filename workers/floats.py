"""What Numba lacks for the CPU kernels: half-precision numbers, and an exponential that vectorizes.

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
from numba.extending import intrinsic

Array = npt.NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

_STORED_AS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16}
_I32, _F32 = ir.IntType(32), ir.FloatType()
# Sums may be reordered, but NaN and infinity keep their meaning.
_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
f32 = np.float32


def compiled(parallel: bool = False) -> Callable[[F], F]:
    options = {"fastmath": _FLAGS, "error_model": "numpy", "nogil": True, "cache": True, "parallel": parallel}
    return cast(Callable[[F], F], numba.njit(**options))


def view(tensor: torch.Tensor) -> Array:
    return tensor.view(_STORED_AS.get(tensor.dtype, tensor.dtype)).numpy()


def _widen(_: Any, stored: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if stored == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(args[0], _I32), _I32(16)), _F32)
        return builder.fpext(builder.bitcast(args[0], ir.HalfType()), _F32) if stored == types.int16 else args[0]

    return types.float32(stored), emit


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


@compiled()
def exp(x: Any) -> Any:
    """e**x for x <= 0, to a relative error of 1e-6 where it matters: 2**n times a series in the remainder."""
    x = f32(-80) if x < f32(-80) else x
    n = np.rint(x * f32(1.442695041))
    r = x - n * f32(0.6931471806)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))) * power_of_two(n)
