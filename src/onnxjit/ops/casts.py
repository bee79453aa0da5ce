"""Changing the type of elements."""

import math

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import dtype_of, require_one_of
from onnxjit.ops.registry import operator
from onnxjit.runtime.host import casts as host
from onnxjit.tensor import DType, Tensor
from onnxjit.tensor.minifloats import POWER_OF_TWO, bit_width

_CARRIES = {"down": 0, "nearest": 2**51, "up": 2**52 - 1}
"""What to add to the fraction of a float64 so that it carries into the exponent to round up."""


@operator("Cast", roles=roles.elementwise)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, dtype_of(to), bool(saturate), round_mode)


@operator("CastLike", roles=roles.elementwise)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, like.dtype, bool(saturate), round_mode)


@operator("BitCast", roles=roles.elementwise)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    alike = int(T.OBJECT not in (x.dtype, dtype) and bit_width(x.dtype) == bit_width(dtype))
    T.require(alike, f"cannot reinterpret {x.dtype} as {dtype}", error=errors.InvalidGraph)
    return T.bitcast(x, dtype)


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """The nearest finite value of `dtype` to each float, with ties going to the even one."""
    if T.is_float(dtype):
        return T.cast(T.clip(T.promote(x), *T.limits(dtype)), dtype)
    wide = T.cast(x, T.F64) if dtype.itemsize > 2 else T.promote(x)
    return T.cast(T.rint(T.clip(wide, *T.limits(dtype))), dtype)


def _convert(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.dtype == T.OBJECT:
        parsed = T.F64 if T.is_float(dtype) or dtype == T.BOOL else T.U64
        [x] = T.host_call(host.parse_numbers, [x], [(x.shape, parsed)], whole=parsed == T.U64)
    x = T.cast(x, T.computed(x.dtype))
    if dtype == T.OBJECT:
        return T.host_call(host.format_numbers, [x], [(x.shape, dtype)])[0]
    if dtype == POWER_OF_TWO:
        return _to_power_of_two(x, saturate, round_mode)
    if saturate and dtype.name.startswith("float8"):
        return saturating_cast(x if T.is_float(x.dtype) else T.cast(x, T.F32), dtype)
    return T.cast(x, dtype)


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    require_one_of("round_mode", round_mode, _CARRIES)
    magnitude = T.maximum(abs(T.cast(x, T.F64)), 2.0**-127)
    if saturate:
        magnitude = T.minimum(magnitude, 2.0**127)
    exponent = (T.bitcast(magnitude, T.I64) + _CARRIES[round_mode]) >> 52
    code = T.where(magnitude < math.inf, T.minimum(exponent - (1023 - 127), 255), 255)
    return T.bitcast(T.cast(code, T.U8), POWER_OF_TWO)
