"""Vector exp, log, erf and their kin for float32, as polynomials.

The coefficients are minimax fits of relative error. The stated bounds are tested.
"""

import math
from collections.abc import Sequence

from onnxjit.jit.arithmetic import (
    absolute,
    any_lane,
    at_least,
    at_most,
    fma,
    with_lane,
    zeros_like,
)
from onnxjit.jit.builder import current_target
from onnxjit.jit.flow import call_for, when
from onnxjit.jit.memory import Variable
from onnxjit.jit.values import (
    F32,
    F64,
    I32,
    I64,
    Value,
    alike,
    intrinsic,
    literal,
    select,
)

_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest integer in the low bits of a float."""
ROUNDER_BITS = 0x4B400000

_ROOT_OF_HALF_BITS = 0x3FE6A09E667F3BCD
_ALMOST_MINUS_HALF = 2**-25 - 0.5

_EXP = (1.0, 1.00000596, 0.499870837, 0.1675549, 0.0390626453, 0.0116693694)
_EXP2 = (1.0, 0.693147004, 0.240222424, 0.0555073395, 0.00967153441, 0.00132647005)
_COTH = (2.0, 0.16666618, -0.00276598)
_EXPM1 = tuple(1 / math.factorial(n) for n in range(1, 14))
_TWO_ATANH = tuple(2 / n for n in range(1, 15, 2))
_LOG = (
    -0.499999881, 0.333333254, -0.250015825, 0.200019747, -0.166090816, 0.141818136,
    -0.132429853, 0.129044935, -0.0762185603,
)  # fmt: skip
_ERF = (
    0.0705237016, 0.0422753952, 0.00928964466, 0.000139904572, 0.000253286125, 8.16876927e-05,
    -1.99231235e-05, 3.45425269e-06,
)  # fmt: skip
_ERFC_ROOT = (
    0.25, -0.00802344456, -0.0318535306, -0.00405423157, 0.00350205228, 0.000814208295,
    -0.000526334916, 6.44891843e-05,
)  # fmt: skip
_TANH = (
    (1.0, 0.133797124, 0.00349402707, 2.05833585e-05, 1.33189069e-08),
    (1.0, 0.467130274, 0.025871044, 0.000328308059, 7.76195066e-07),
)
_TANH_SATURATION = 9.02
"""Where the fit reaches exactly 1."""


def exp(x: Value) -> Value:
    """Within 3 ULP. Results below the least normal float are 0: subnormals are slow."""
    x = at_least(at_most(x, 89.0), -88.0)
    # With the twos rounded down, their least and greatest exponent bits spell 0 and infinity.
    exponent = fma(x, 1 / math.log(2), _ALMOST_MINUS_HALF) + (ROUNDER + 127)
    twos = exponent - (ROUNDER + 127)
    rest = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, x))
    return polynomial(rest, _EXP) * _power_of_two(exponent)


def decay(x: Value) -> Value:
    """A quicker `exp` for `x` ≤ 0: within 3 ULP of the `exp` of a number within 1 ULP of `x`."""
    x = at_least(x, -88.0)
    exponent = fma(x, 1 / math.log(2), ROUNDER + 127)
    rest = fma(x, 1 / math.log(2), (ROUNDER + 127) - exponent)
    return polynomial(rest, _EXP2) * _power_of_two(exponent)


def log(x: Value) -> Value:
    """Within 2 ULP."""
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**24, x).view(I32)
    twos = (bits - 0x3F3504F3) >> 23  # leaves a fraction between √½ and √2
    near_zero = (bits - (twos << 23)).view(F32) - 1
    exponent = select(subnormal, twos - 24, twos).to(F32)
    small = fma(near_zero * near_zero, polynomial(near_zero, _LOG), exponent * _LN2_LOW)
    result = fma(exponent, _LN2_HIGH, small + near_zero)
    not_positive = select(x.eq(0), literal(-math.inf, F32), math.nan)
    return select(x > 0, select(x < math.inf, result, x), not_positive)


def erf(x: Value) -> Value:
    """Within 9 ULP, and within 2 near ±1, where GELU subtracts it from 1.

    The fit is of erfc to the power -1/16, less 1; raising it keeps that 1 apart.
    """
    size = at_most(absolute(x), 4.0)
    odds = size * polynomial(size, _ERF)
    for _ in range(4):
        odds *= odds + 2
    return intrinsic("copysign", odds / (odds + 1), x)


def erfp1(x: Value) -> Value:
    """`erf(x) + 1` in half the time: within 6e-7, and within 1.3e-7 below -1.5.

    The fit is of the fourth root of erfc, which has been given a zero at 4.
    """
    size = at_most(absolute(x), 4.0)
    root = polynomial(size, _ERFC_ROOT) * (4 - size)
    square = root * root
    return absolute(fma(square, square, select(x > 0, literal(-2, F32), 0)))


def tanh(x: Value) -> Value:
    """Within 7 ULP."""
    x = at_least(at_most(x, _TANH_SATURATION), -_TANH_SATURATION)
    above, below = (polynomial(x * x, coefficients) for coefficients in _TANH)
    return at_least(at_most(x * above / below, 1.0), -1.0)


def sigmoid(x: Value) -> Value:
    """Within 3 ULP, for normal results.

    `exp(-r)` is `(c - r) / (c + r)` for `c = r coth(r / 2)`, and shares the sigmoid's division.
    """
    x = at_least(at_most(x, 88.0), -89.0)
    exponent = fma(x, -1 / math.log(2), ROUNDER + 127)
    twos = exponent - (ROUNDER + 127)
    rest = fma(twos, _LN2_LOW, fma(twos, _LN2_HIGH, x))
    even = polynomial(rest * rest, _COTH)
    return (even + rest) / fma(_power_of_two(exponent), even - rest, even + rest)


def expm1(x: Value) -> Value:
    """Within 8 ULP."""
    return select(absolute(x) < 0.7, x * polynomial(x, _EXPM1[:9]), exp(x) - 1)


def log1p(x: Value) -> Value:
    """Within 4 ULP. The second term makes up for the rounding of `1 + x`."""
    whole = 1 + x
    is_plain = (whole > 0) & (whole < math.inf)
    return intrinsic("copysign", log(whole) + select(is_plain, (x - (whole - 1)) / whole, 0), x)


def power(x: Value, y: Value) -> Value:
    """Within 1 ULP, since it works in float64. The logarithm is a series in `atanh`."""
    bits = x.to(F64).view(I64)
    twos = ((bits - _ROOT_OF_HALF_BITS) >> 52).to(I32)
    fraction = (bits - (twos.to(I64) << 52)).view(F64)
    ratio = (fraction - 1) / (fraction + 1)
    logarithm = fma(twos.to(F64), math.log(2), ratio * polynomial(ratio * ratio, _TWO_ATANH))
    scale, rest = _split_wide_exponent(at_least(at_most(logarithm * y.to(F64), 90.0), -110.0))
    result = fma(scale, rest * polynomial(rest, _EXPM1[:8]), scale).to(F32)
    is_usual = (x > 0) & (x < math.inf) & (absolute(y) < math.inf)
    return from_libm_where(~is_usual, result, "pow", x, y)


def wide_tanh(x: Value) -> Value:
    """For float64, within 5 ULP: `e**2x - 1` over itself plus 2."""
    scale, rest = _split_wide_exponent(2 * at_most(absolute(x), 20.0))
    less_one = fma(scale, rest * polynomial(rest, _EXPM1), scale - 1)
    return intrinsic("copysign", less_one / (less_one + 2), x)


def _split_wide_exponent(x: Value) -> tuple[Value, Value]:
    """A power of two, and a small number by whose `exp` it falls short of that of `x`."""
    exponent = fma(x, 1 / math.log(2), 1.5 * 2**52 + 1023)
    twos, scale = exponent - (1.5 * 2**52 + 1023), (exponent.view(I64) << 52).view(F64)
    return scale, fma(twos, -1.9082149292705877e-10, fma(twos, -0.6931471803691238, x))


def from_libm_where(is_hard: Value, otherwise: Value, name: str, *operands: Value) -> Value:
    result = Variable(otherwise)
    with when(any_lane(is_hard)):
        result.set_if(is_hard, from_libm(name, *operands))
    return result.value


def from_libm(name: str, *operands: Value) -> Value:
    """A function of the C library, or on a GPU of NVIDIA's libdevice, lane by lane."""
    first, *_ = spread = alike(*operands)
    name = "__nv_" * current_target().is_gpu + name + "f" * (first.dtype == F32)
    result = zeros_like(first)
    for lane in range(first.lanes):
        result = with_lane(result, lane, call_for(first.dtype, name, *(x[lane] for x in spread)))
    return result


def _power_of_two(exponent: Value) -> Value:
    """Of a number that has had `ROUNDER + 127` added."""
    return (exponent.view(I32) << 23).view(F32)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
