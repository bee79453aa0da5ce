"""Arithmetic, comparisons and logic on single elements."""

import functools
import math
from collections.abc import Callable

from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import in_float32, require_one_of
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_UNARY = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh",
    "Atan": "atan", "Atanh": "atanh", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cos",
    "Cosh": "cosh", "Exp": "exp", "Expm1": "expm1", "Floor": "floor", "Log": "log",
    "Log1p": "log1p", "Neg": "neg", "Not": "not", "Round": "round", "Sigmoid": "sigmoid",
    "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt", "Tan": "tan", "Tanh": "tanh",
}  # fmt: skip
_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "And": "and", "Or": "or", "Xor": "xor",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Equal": "eq", "Less": "lt", "LessOrEqual": "le",
}  # fmt: skip

_MOST_MULTIPLIED_POWER = 8
"""Each multiplication rounds, so higher powers of floats are left to `pow`."""


def _unary(formula: str) -> Callable[[Tensor], Tensor]:
    return lambda x: T.apply(formula, x)


def _binary(formula: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda left, right: T.apply(formula, left, right)


for _name, _formula in _UNARY.items():
    operator(_name, roles=roles.elementwise)(_unary(_formula))
for _name, _formula in _BINARY.items():
    operator(_name, roles=roles.broadcasting)(_binary(_formula))


@operator("Greater", roles=roles.broadcasting)
def greater(left: Tensor, right: Tensor) -> Tensor:
    return left > right


@operator("GreaterOrEqual", roles=roles.broadcasting)
def greater_or_equal(left: Tensor, right: Tensor) -> Tensor:
    return left >= right


@operator("Where", roles=roles.broadcasting)
def where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return T.where(condition, if_true, if_false)


@operator("Div", roles=roles.broadcasting)
def divide(left: Tensor, right: Tensor) -> Tensor:
    divisor = T.uniform_value(right) if T.is_float(right.dtype) else None
    if divisor is not None and math.frexp(divisor)[0] == 0.5 and 2**-14 <= divisor <= 2**14:
        return left * (1 / right)  # exact for a power of two
    return left / right


@operator("Reciprocal", roles=roles.elementwise)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Erf", roles=roles.elementwise)
def erf(x: Tensor) -> Tensor:
    return T.erf(x) if T.is_float(x.dtype) else T.cast(T.erf(T.cast(x, T.F32)), x.dtype)


@operator("Mod", roles=roles.broadcasting)
def modulo(left: Tensor, right: Tensor, *, fmod: int = 0) -> Tensor:
    require_one_of("fmod", fmod, (0, 1))
    rest = T.remainder(left, right)
    if fmod or left.dtype.kind == "u":
        return rest
    opposed = ((rest < 0) & (right > 0)) | ((rest > 0) & (right < 0))
    rest = T.where(opposed, rest + right, rest)
    if T.is_float(rest.dtype):
        zero = T.where(right < 0, T.constant(-0.0, rest.dtype), 0)
        return T.where(T.equal(rest, 0), zero, rest)
    return rest


@operator("Pow", roles=roles.broadcasting)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    value = T.uniform_value(exponent)
    result = None if value is None else _constant_power(base, value)
    if result is not None:
        return T.expand(result, T.broadcast_shapes(base.shape, exponent.shape))
    if T.is_float(base.dtype):
        wide = T.F64 if T.F64 in (base.dtype, exponent.dtype) else T.F32
        return T.demote(T.power(T.cast(base, wide), T.cast(exponent, wide)), base.dtype)
    if not T.is_float(exponent.dtype):
        return _integer_power(base, exponent)
    inexact = T.cast(T.power(T.cast(base, T.F64), T.cast(exponent, T.F64)), base.dtype)
    whole = T.cast(exponent, T.I64)
    is_whole = T.equal(T.cast(whole, T.F64), T.cast(exponent, T.F64))
    return T.where(is_whole, _integer_power(base, whole), inexact)


def _constant_power(base: Tensor, exponent: float) -> Tensor | None:
    """The power by multiplications and square roots, where those are few."""
    is_float = T.is_float(base.dtype)
    if is_float and exponent in (-0.5, -1, -2):
        inverse = _constant_power(base, -exponent)
        return None if inverse is None else 1 / inverse
    if is_float and exponent == 0.5:
        return T.sqrt(base)
    if exponent not in range(_MOST_MULTIPLIED_POWER + 1):
        return None
    if exponent == 0:
        return T.full(base.shape, 1, base.dtype)
    result = base
    for bit in f"{int(exponent):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Past an exponent of 63 only 0, 1 and -1 do not overflow; parity settles them."""
    parity = T.cast(exponent & 1, base.dtype)
    bits = T.where((exponent < 0) | (exponent > 63), parity + 62, T.cast(exponent, base.dtype))
    result, square = T.constant(1, base.dtype), base
    for bit in range(6):
        result = T.where(T.equal(bits & (1 << bit), 0), result, result * square)
        square = square * square
    return T.where((exponent < 0) & ~T.equal(abs(base), 1), 0, result)


@operator("Sum", roles=roles.broadcasting)
def total(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first)


@operator("Mean", roles=roles.broadcasting)
@in_float32
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first) / (1 + len(others))


@operator("Max", roles=roles.broadcasting)
def greatest(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(T.maximum, others, first)


@operator("Min", roles=roles.broadcasting)
def least(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(T.minimum, others, first)


@operator("Sign", roles=roles.elementwise)
def sign(x: Tensor) -> Tensor:
    positive = T.where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else T.where(x < 0, -1, positive)


@operator("IsNaN", roles=roles.elementwise)
def is_nan(x: Tensor) -> Tensor:
    return T.is_nan(T.promote(x))


@operator("IsInf", roles=roles.elementwise)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = T.promote(x)
    if detect_negative and detect_positive:
        return T.equal(abs(x), math.inf)
    if detect_negative or detect_positive:
        return T.equal(x, math.inf if detect_positive else -math.inf)
    return T.full(x.shape, False, T.BOOL)


@operator("BitShift", roles=roles.broadcasting)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require_one_of("direction", direction, ("LEFT", "RIGHT"))
    if amount.dtype.kind == "i":
        amount = T.where(amount < 0, 8 * amount.dtype.itemsize, amount)
    return x << amount if direction == "LEFT" else x >> amount
