"""The code of each pointwise function. `tensor.formulas` says what they mean."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from onnxjit import jit as k
from onnxjit.jit import dots, elementary, trigonometry

_VECTOR_F32: dict[str, Callable[..., k.Value]] = {
    "exp": elementary.exp,
    "decay": elementary.decay,
    "log": elementary.log,
    "erf": elementary.erf,
    "erfp1": elementary.erfp1,
    "tanh": elementary.tanh,
    "sigmoid": elementary.sigmoid,
    "expm1": elementary.expm1,
    "log1p": elementary.log1p,
    "pow": elementary.power,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
}


def apply(name: str, dtype: k.DType, *operands: k.Value) -> k.Value:
    if name == "cast":
        return operands[0].to(dtype)
    if name == "bitcast":
        x = operands[0].to(k.U8) if operands[0].dtype == k.BOOL else operands[0]
        return x.to(dtype) if dtype == k.BOOL else x.view(dtype)
    if name in _VECTOR_F32 and dtype == k.F32:
        return _VECTOR_F32[name](*operands)
    return _FUNCTIONS.get(name, partial(elementary.from_libm, name))(*operands)


def _divide(left: k.Value, right: k.Value) -> k.Value:
    if left.dtype.kind == "f":
        return left / right
    return k.select(_traps(right), left * right, _quotient(left, right))  # x/0 = 0, x/-1 = -x


def _remainder(left: k.Value, right: k.Value) -> k.Value:
    if left.dtype == k.F32:
        return trigonometry.fmod(left, right)
    if left.dtype == k.F64:
        return elementary.from_libm("fmod", left, right)
    return left - _quotient(left, right) * _harmless(right)


def _quotient(left: k.Value, right: k.Value) -> k.Value:
    """Vectors divide only floats. A float64 gives the exact quotient of small integers."""
    right = _harmless(right)
    if left.dtype != k.I64 or max(left.lanes, right.lanes) == 1 or k.current_target().is_gpu:
        return left // right
    short_left, short_right = left.to(k.I32), right.to(k.I32)
    result = k.Variable((short_left.to(k.F64) / short_right.to(k.F64)).to(k.I32).to(k.I64))
    with k.when(k.any_lane(short_left.to(k.I64).ne(left) | short_right.to(k.I64).ne(right))):
        result.value = left // right
    return result.value


def _traps(divisor: k.Value) -> k.Value:
    return divisor.eq(0) | divisor.eq(-1) if divisor.dtype.kind == "i" else divisor.eq(0)


def _harmless(divisor: k.Value) -> k.Value:
    return k.select(_traps(divisor), 1, divisor)


def _extreme(beats: Callable[[k.Value, k.Value], k.Value], kept: k.Value, new: k.Value) -> k.Value:
    better = k.select(beats(new, kept), new, kept)
    if new.dtype.kind != "f":
        return better
    bits = k.I32 if new.dtype == k.F32 else k.I64  # all of them set are a NaN
    return (better.view(bits) | -new.ne(new).to(bits)).view(new.dtype)


def _shift(name: str, x: k.Value, count: k.Value) -> k.Value:
    bits = 8 * x.dtype.itemsize
    fits = (count >= 0) & (count < bits)
    count = k.select(fits, count, bits - 1)
    if name == "shr" and x.dtype.kind == "i":
        return x >> count
    return k.select(fits, x << count if name == "shl" else x >> count, 0)


def _to_byte(steps: k.Value, zero: k.Value) -> k.Value:
    """A positive float's bits grow with it, and packing bytes applies the bounds for nothing."""
    rounded = k.select(steps > -512, steps, -512) + elementary.ROUNDER
    code = rounded.view(k.I32) + (zero.to(k.I32) - elementary.ROUNDER_BITS)
    limits = np.iinfo(zero.dtype)
    return k.at_most(k.at_least(code, limits.min), limits.max).to(zero.dtype)


_FUNCTIONS: dict[str, Callable[..., k.Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "max": partial(_extreme, operator.gt),
    "min": partial(_extreme, operator.lt),
    "fmax": k.at_least,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": partial(_shift, "shl"),
    "shr": partial(_shift, "shr"),
    "eq": k.Value.eq,
    "lt": operator.lt,
    "le": operator.le,
    "where": k.select,
    "center": lambda codes, zero: codes.to(k.I32) - zero.to(k.I32),
    "to_byte": _to_byte,
    "from_half": dots.widen_halves,
    "to_half": dots.narrow_to_halves,
    "to_bfloat": dots.narrow_to_bfloats,
    "not": operator.invert,
    "neg": operator.neg,
    "abs": k.absolute,
    "sqrt": partial(k.intrinsic, "sqrt"),
    "floor": partial(k.intrinsic, "floor"),
    "ceil": partial(k.intrinsic, "ceil"),
    "round": partial(k.intrinsic, "rint"),
    "tanh": elementary.wide_tanh,
    "sigmoid": lambda x: 1 / (1 + elementary.from_libm("exp", -x)),
}
