"""What each pointwise function means: in NumPy, and on symbolic sizes."""

import math
import operator
from collections.abc import Callable

import numpy as np

from onnxjit import dims
from onnxjit.dims import Size
from onnxjit.tensor.dtypes import BF16, F64, I32, Array, is_float, limits

COMPARISONS = frozenset({"eq", "lt", "le"})
FLOAT_FUNCTIONS = frozenset({
    "sqrt", "floor", "ceil", "round", "exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "pow",
})  # fmt: skip


def _divide(left: Array, right: Array) -> Array:
    """Integers are truncated, and dividing them by zero gives zero."""
    if is_float(left.dtype):
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)


def _to_byte(steps: Array, zero: Array) -> Array:
    """The nearest code, saturated. NaN gives the least."""
    least, most = limits(zero.dtype)
    return np.asarray(np.minimum(np.fmax(np.rint(steps) + zero, least), most))


def _precisely(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x.astype(F64))


ON_ARRAYS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,  # takes the sign of the dividend
    "pow": np.power,
    "max": np.maximum,  # NaN wins
    "min": np.minimum,
    "fmax": lambda peak, x: np.maximum(peak, np.fmax(peak, x)),  # passes over a NaN in `x`
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,  # shifting by the width or more shifts every bit out
    "shr": np.right_shift,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "where": np.where,
    "center": lambda codes, zero: codes.astype(I32) - zero.astype(I32),
    "to_byte": _to_byte,
    "from_half": lambda bits: bits.view(np.float16),
    "to_half": lambda x: x.astype(np.float16).view(np.uint16),
    "to_bfloat": lambda x: x.astype(BF16).view(np.uint16),
    "not": np.invert,
    "neg": np.negative,
    "abs": np.abs,
    "round": np.rint,
    "decay": np.exp,  # of numbers up to 0, such as a softmax's logits less their peak
    "erf": _precisely(np.vectorize(math.erf, otypes=[F64])),
    "erfp1": _precisely(np.vectorize(lambda x: math.erfc(-x), otypes=[F64])),
    "sigmoid": _precisely(lambda x: 1 / (1 + np.exp(-x))),
    **{name: getattr(np, name) for name in FLOAT_FUNCTIONS - {"pow", "round", "erf", "sigmoid"}},
}


def _if_nonnegative(function: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size | None]:
    """Truncating and flooring agree only where neither side is negative."""

    def guarded(left: Size, right: Size) -> Size | None:
        agree = dims.is_nonnegative(left) and dims.is_nonnegative(right) and right != 0
        return function(left, right) if agree else None

    return guarded


ON_SIZES: dict[str, Callable[..., Size | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _if_nonnegative(dims.floordiv),
    "rem": _if_nonnegative(operator.mod),
    "max": dims.maximum,
    "min": dims.minimum,
    "eq": dims.equal,
    "lt": lambda left, right: dims.at_most(left + 1, right),
    "le": dims.at_most,
    "where": dims.choose,
    "neg": operator.neg,
    "abs": lambda size: dims.maximum(size, -size),
}

ON_CONDITIONS: dict[str, Callable[..., Size | None]] = {
    "and": operator.mul,
    "or": dims.either,
    "xor": lambda left, right: 1 - dims.equal(left, right),
    "not": lambda condition: 1 - condition,
}
