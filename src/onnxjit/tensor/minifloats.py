"""Narrow numbers as bits, in pointwise operations that every CPU has."""

import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnxjit.tensor.core import Tensor
from onnxjit.tensor.dtypes import (
    BF16,
    F32,
    F64,
    I32,
    U8,
    U16,
    U32,
    DType,
    computed,
    is_float,
    is_integer,
    limits,
)
from onnxjit.tensor.pointwise import bitcast, cast, clip, equal, minimum, where

POWER_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
"""An exponent alone: no sign, no fraction and no zero."""

# The layout of float32.
_FRACTION_BITS, _BIAS = 23, 127
_SIGN, _INFINITY, _NAN = 0x8000_0000, 0x7F80_0000, 0x7FC0_0000
_HALF = 1 << (_FRACTION_BITS - 1)


@dataclass(frozen=True)
class _Format:
    """A signed float with subnormals. A code is its bits without the sign."""

    width: int
    fraction_bits: int
    bias: int
    largest: float
    largest_code: int
    overflow_code: int
    """That of infinity; or failing that of NaN; or failing that of the largest number."""
    nan_bits: int
    has_infinity: bool
    has_negative_zero: bool
    """Where there is none, its bits mean NaN."""

    @property
    def sign(self) -> int:
        return 1 << (self.width - 1)

    @property
    def dropped_bits(self) -> int:
        return _FRACTION_BITS - self.fraction_bits

    @property
    def rebias(self) -> int:
        """The difference between the exponent fields, in the position of that of float32."""
        return (_BIAS - self.bias) << _FRACTION_BITS

    @property
    def least_subnormal(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction_bits)


@functools.cache
def _format(dtype: DType) -> _Format:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    probes = np.array([info.max, np.inf, np.nan, -0.0], F32).astype(dtype)
    largest, overflow, nan, negative_zero = probes.view(storage(dtype)).tolist()
    return _Format(
        width=info.bits,
        fraction_bits=info.nmant,
        bias=1 - info.minexp,
        largest=float(info.max),
        largest_code=largest,
        overflow_code=overflow,
        nan_bits=nan,
        has_infinity=float(probes[1]) == np.inf,
        has_negative_zero=negative_zero != 0,
    )


def bit_width(dtype: DType) -> int:
    if is_float(dtype) or is_integer(dtype):
        info = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
        return int(info(dtype).bits)
    return 8 * dtype.itemsize


def storage(dtype: DType) -> DType:
    """The unsigned type that holds the bits of one element of a narrow type, as NumPy does."""
    return U8 if dtype.itemsize == 1 else U16


def decode(bits: Tensor, dtype: DType) -> Tensor:
    """The numbers of a narrow type that `bits` spell, in the type in which they are computed."""
    if not is_float(dtype):
        return _wrap(bitcast(bits, computed(dtype)), dtype)
    bits = cast(bits, U32)  # first, so that no step on a large constant is folded
    if dtype == BF16:
        return bitcast(bits << 16, F32)
    if dtype == POWER_OF_TWO:
        power = where(equal(bits, 0), _HALF, bits << _FRACTION_BITS)
        return bitcast(where(equal(bits, 255), _NAN, power), F32)
    form = _format(dtype)
    code = bits & (form.sign - 1)
    shifted = code << form.dropped_bits
    subnormal = bitcast(cast(bitcast(code, I32), F32) * form.least_subnormal, U32)
    magnitude = where(code < 1 << form.fraction_bits, subnormal, shifted + form.rebias)
    if not form.has_negative_zero:
        magnitude = where(equal(bits, form.sign), _NAN, magnitude)
    elif form.overflow_code > form.largest_code:
        magnitude = where(code > form.largest_code, shifted | _INFINITY, magnitude)
    return bitcast(magnitude | ((bits << (32 - form.width)) & _SIGN), F32)


def encode(x: Tensor, dtype: DType) -> Tensor:
    """The bits of `x` converted to a narrow type. Floats round to the nearest, ties to even."""
    if not is_float(dtype):
        return bitcast(_to_byte(x, dtype), U8) & ((1 << bit_width(dtype)) - 1)
    bits = bitcast(_to_float32(x), U32)
    if dtype == POWER_OF_TWO:
        code = where(bits < _HALF + _HALF // 2, 0, (bits + _HALF) >> _FRACTION_BITS)
        return cast(where(equal(bits, 0) | (bits >= _INFINITY), 255, code), U8)
    form = _format(dtype)
    magnitude = bits & (_SIGN - 1)
    carry = (2 ** (form.dropped_bits - 1) - 1) + ((magnitude >> form.dropped_bits) & 1)
    code = (magnitude + carry - form.rebias) >> form.dropped_bits
    if form.rebias:
        # Added to this number, a subnormal is rounded and lands in the last bits.
        anchor = np.float32(form.least_subnormal * 2**_FRACTION_BITS)
        subnormal = bitcast(bitcast(magnitude, F32) + float(anchor), U32) - int(anchor.view(U32))
        is_subnormal = magnitude < form.rebias + (1 << _FRACTION_BITS)
        code = where(is_subnormal, subnormal, minimum(code, form.overflow_code))
    code = where(magnitude > _INFINITY, form.nan_bits, code)
    sign = (bits >> (32 - form.width)) & form.sign
    if not form.has_negative_zero:
        sign = where(equal(code & (form.sign - 1), 0), 0, sign)
    return cast(code ^ sign, storage(dtype))


def round_to(x: Tensor, dtype: DType) -> Tensor:
    """The same as decoding the encoding of `x`, in fewer steps for the usual types."""
    if not is_float(dtype):
        return _wrap(_to_byte(x, dtype), dtype)
    if dtype in (BF16, POWER_OF_TWO) or not (form := _format(dtype)).has_infinity:
        return decode(encode(x, dtype), dtype)
    x = _to_float32(x)
    bits = bitcast(x, U32)
    least, most = (form.rebias + (field << _FRACTION_BITS) for field in (1, 2 * form.bias + 1))
    exponent = clip(bits & _INFINITY, least, most)
    # The last bit of this number is worth as much as the last bit that `dtype` keeps of `x`.
    anchor = bitcast(exponent + (form.dropped_bits << _FRACTION_BITS), F32)
    rounded = (abs(x) + anchor) - anchor
    magnitude = bitcast(where(rounded > form.largest, np.inf, rounded), U32)
    return bitcast(magnitude | (bits & _SIGN), F32)


def _to_float32(x: Tensor) -> Tensor:
    """An inexact float64 goes to the odd neighbour, after which a second rounding is right."""
    nearest = cast(x, F32)
    if x.dtype != F64:
        return nearest
    back = cast(nearest, F64)
    truncated = bitcast(nearest, U32) - cast(abs(back) > abs(x), U32)
    return bitcast(truncated | cast(~equal(back, x), U32), F32)


def _to_byte(x: Tensor, dtype: DType) -> Tensor:
    """As in `ml_dtypes`, a float that is out of range gives 0, while an integer wraps around."""
    if is_float(x.dtype):
        least, most = limits(dtype)
        x = where((x > least - 1) & (x < most + 1), x, 0)
    return cast(x, computed(dtype))


def _wrap(byte: Tensor, dtype: DType) -> Tensor:
    unused = 8 - bit_width(dtype)
    return (byte << unused) >> unused
