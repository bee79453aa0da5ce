"""Vector sines, their inverses and the remainder for float32. The stated bounds are tested."""

import math

from onnxjit.jit.arithmetic import absolute, fma
from onnxjit.jit.elementary import from_libm_where, polynomial
from onnxjit.jit.values import F32, F64, I32, Value, intrinsic, literal, select

_ROUNDER = 1.5 * 2**52
_HALF_PI_HIGH = 1.5707963267341256
_HALF_PI_LOW = 6.077100506506192e-11
"""The high part has 33 bits, so that its product with a count of quarter turns is exact."""
_LARGEST_ANGLE = 1e6

_SINE = (-1 / 6, 1 / 120, -1 / 5040, 1 / 362880)
_COSINE = (1.0, -1 / 2, 1 / 24, -1 / 720, 1 / 40320, -1 / 3628800)
_ARCTANGENT = (
    -0.333331525, 0.199937731, -0.142110556, 0.106660038, -0.0755221248,
    0.0432118364, -0.0163679123, 0.0029206879,
)  # fmt: skip


def sin(x: Value) -> Value:
    """Within 2 ULP."""
    return from_libm_where(absolute(x) > _LARGEST_ANGLE, _sine(x, 0), "sin", x)


def cos(x: Value) -> Value:
    """Within 2 ULP."""
    return from_libm_where(absolute(x) > _LARGEST_ANGLE, _sine(x, 1), "cos", x)


def atan(x: Value) -> Value:
    """Within 3 ULP."""
    return intrinsic("copysign", _angle(absolute(x), literal(1, F32, x.lanes)), x)


def asin(x: Value) -> Value:
    """Within 4 ULP."""
    return intrinsic("copysign", _angle(absolute(x), _other_side(x)), x)


def acos(x: Value) -> Value:
    """Within 4 ULP."""
    angle = _angle(_other_side(x), absolute(x))
    return select(x < 0, math.pi - angle, angle)


def fmod(x: Value, y: Value) -> Value:
    """Exact, since a modest quotient's product with a float32 fits in a float64."""
    size, unit = absolute(x).to(F64), absolute(y).to(F64)
    quotient = size / unit
    rest = intrinsic(
        "copysign", (size - quotient.to(I32).to(F64) * unit).to(F32), x.spread(quotient.lanes)
    )
    return from_libm_where(~((quotient < 2.0**27) & (unit < math.inf)), rest, "fmod", x, y)


def _sine(x: Value, quarters_ahead: int) -> Value:
    shifted = fma(x.to(F64), 2 / math.pi, _ROUNDER)
    quarters = shifted - _ROUNDER
    rest = fma(quarters, -_HALF_PI_LOW, fma(quarters, -_HALF_PI_HIGH, x.to(F64))).to(F32)
    quarter, square = (quarters.to(F32) + 1.5 * 2**23).view(I32) + quarters_ahead, rest * rest
    sine = rest * fma(square, polynomial(square, _SINE), 1.0)
    result = select((quarter & 1).eq(0), sine, polynomial(square, _COSINE))
    return select((quarter & 2).eq(0), result, -result)


def _other_side(x: Value) -> Value:
    """Of a right triangle whose longest side is 1."""
    return intrinsic("sqrt", (1 - x) * (1 + x))


def _angle(rise: Value, run: Value) -> Value:
    """Neither may be negative."""
    is_steep = rise > run
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    square = slope * slope
    angle = fma(slope * square, polynomial(square, _ARCTANGENT), slope)
    return select(is_steep, math.pi / 2 - angle, angle)
