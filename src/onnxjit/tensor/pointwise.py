"""Functions of single elements, with broadcasting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from onnxjit import dims, errors
from onnxjit.dims import Dim, Index, Shape, Size
from onnxjit.tensor import formulas
from onnxjit.tensor.core import (
    Evaluation,
    Operand,
    Primitive,
    Tensor,
    array_of,
    constant,
    from_sizes,
    node,
)
from onnxjit.tensor.dtypes import BOOL, I32, OBJECT, Array, DType, is_float
from onnxjit.tensor.movement import base_of, broadcast_shapes, expand
from onnxjit.tensor.scope import assume, require

_LARGE, _SHORT_AXIS = 1 << 12, 4
_MOST_FACTORS = 128


@dataclass(frozen=True)
class Pointwise(Primitive):
    """A function from `formulas`, or "cast" or "bitcast". Sources broadcast where they are 1."""

    name: str

    @property
    def foldable(self) -> bool:  # type: ignore[override]
        return self.name != "center"  # quantized weights stay small

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Array:
        if self.name == "bitcast":
            return sources[0].view(at.dtype)
        if self.name == "cast":
            result = sources[0]
        else:
            result = _in_long_runs(formulas.ON_ARRAYS[self.name], sources)
        return np.asarray(result).astype(at.dtype, copy=False)

    def evaluate_sizes(self, at: Evaluation, /, *sources: Array) -> Array | None:
        formula = self._on_sizes(at.dtype)
        if formula is None:
            return None
        result = np.asarray(np.frompyfunc(formula, len(sources), 1)(*sources), OBJECT)
        return None if any(size is None or _is_long(size) for size in result.flat) else result

    def _on_sizes(self, dtype: DType) -> Callable[..., Size | None] | None:
        if dtype == BOOL:
            if self.name == "cast":
                return lambda size: 1 - dims.equal(size, 0)
            return formulas.ON_CONDITIONS.get(self.name) or formulas.ON_SIZES.get(self.name)
        if dtype.kind != "i" or dtype.itemsize < 4:
            return None  # sizes do not wrap around
        return (lambda size: size) if self.name == "cast" else formulas.ON_SIZES.get(self.name)


@dataclass(frozen=True)
class LookUp(Pointwise):
    """From one byte to another."""

    table: bytes = field(repr=False)

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Array:
        return np.asarray(np.frombuffer(self.table, at.dtype)[sources[0].view(np.uint8)])


def _is_long(size: Size) -> bool:
    """Each product can square a formula's length, so a long one is left to run as arithmetic."""
    return isinstance(size, Dim) and sum(map(len, size.terms)) > _MOST_FACTORS


def _in_long_runs(function: Callable[..., Array], sources: Sequence[Array]) -> Array:
    """NumPy is many times slower where it broadcasts along a short last axis."""
    lengths = {np.shape(source)[-1] for source in sources if np.ndim(source)}
    is_large = any(np.size(source) >= _LARGE for source in sources)
    if not is_large or len(lengths) < 2 or not lengths <= set(range(1, _SHORT_AXIS + 1)):
        return function(*sources)
    stretched = np.broadcast_arrays(*sources)
    return np.stack([function(*(x[..., n] for x in stretched)) for n in range(max(lengths))], -1)


def is_call(tensor: Tensor, name: str) -> bool:
    """Whether `tensor` is the result of this pointwise function."""
    return isinstance(tensor.op, Pointwise) and tensor.op.name == name


def broadcast_index(index: Index, shape: Shape) -> Index:
    """Where a pointwise function reads a source of this shape."""
    entries = index[len(index) - len(shape) :]
    return tuple(0 if size == 1 else entry for size, entry in zip(shape, entries, strict=True))


def apply(name: str, *operands: Operand) -> Tensor:
    """Apply a function from `formulas`. Numbers and sizes take the dtype of the tensors."""
    sources = _of_one_dtype(*operands)
    dtype = sources[0].dtype
    if name in formulas.FLOAT_FUNCTIONS:
        require(int(is_float(dtype)), f"expected floats, got {dtype}", error=errors.InvalidGraph)
    if name in _NEUTRAL and (name in ("mul", "div") or not is_float(dtype)):
        left, right = sources
        pairs = [(left, right), (right, left)] if name in ("add", "mul") else [(left, right)]
        for kept, other in pairs:
            if uniform_value(other) == _NEUTRAL[name]:
                return expand(kept, broadcast_shapes(left.shape, right.shape))
    return _pointwise(name, sources, BOOL if name in formulas.COMPARISONS else dtype)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """At least one of the choices must be a tensor."""
    choices = _of_one_dtype(if_true, if_false)
    require(int(condition.dtype == BOOL), f"a condition must be boolean, not {condition.dtype}")
    if (always := uniform_value(condition)) is not None:
        shape = broadcast_shapes(condition.shape, *(choice.shape for choice in choices))
        return expand(choices[0 if always else 1], shape)
    return _pointwise("where", [condition, *choices], choices[0].dtype)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert numbers as NumPy's `astype` does; a float out of an integer's range is arbitrary."""
    if (x.dtype == OBJECT) != (dtype == OBJECT):
        require(0, "strings and numbers cannot be mixed here", error=errors.InvalidGraph)
    return x if x.dtype == dtype else _pointwise("cast", [x], np.dtype(dtype))


def bitcast(x: Tensor, dtype: DTypeLike) -> Tensor:
    assert x.dtype.itemsize == np.dtype(dtype).itemsize
    return x if x.dtype == dtype else _pointwise("bitcast", [x], np.dtype(dtype))


def center(codes: Tensor, zero_point: Tensor) -> Tensor:
    """`codes - zero_point` in int32. Contractions see through this to the narrow integers."""
    return _pointwise("center", _of_one_dtype(codes, zero_point), I32)


def to_byte(steps: Tensor, zero_point: Tensor) -> Tensor:
    """Round float32, add a zero point of int8 or uint8, and saturate to its type."""
    return _pointwise("to_byte", [steps, zero_point], zero_point.dtype)


def look_up(table: Array, codes: Tensor) -> Tensor:
    """`table` has a byte for each pattern of bits in `codes`."""
    return node(LookUp("look_up", table.tobytes()), [codes], codes.shape, table.dtype)


def maximum(left: Operand, right: Operand) -> Tensor:
    return _extreme("max", *_of_one_dtype(left, right))


def minimum(left: Operand, right: Operand) -> Tensor:
    return _extreme("min", *_of_one_dtype(left, right))


def clip(x: Tensor, least: Operand, most: Operand) -> Tensor:
    return minimum(maximum(x, least), most)


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


def uniform_value(x: Tensor) -> float | None:
    """The value of every element, if `x` is one number, perhaps repeated."""
    array = array_of(base_of(x))
    if array is None or array.size != 1 or array.dtype == OBJECT:
        return None
    return array.item()  # type: ignore[no-any-return]


equal, remainder, power = (partial(apply, name) for name in ("eq", "rem", "pow"))
sqrt, floor, ceil, rint = (partial(apply, name) for name in ("sqrt", "floor", "ceil", "round"))
exp, log, tanh, erf = (partial(apply, name) for name in ("exp", "log", "tanh", "erf"))
sigmoid, sin, cos = (partial(apply, name) for name in ("sigmoid", "sin", "cos"))

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def _extreme(name: str, left: Tensor, right: Tensor) -> Tensor:
    """Against a bound that is not NaN, one comparison both chooses and passes NaN on."""
    for x, bound in ((left, right), (right, left)):
        value = uniform_value(bound)
        if is_float(x.dtype) and value is not None and value == value:
            return where(x < bound if name == "max" else x > bound, bound, x)
    return apply(name, left, right)


def bound_on(tensor: Tensor) -> tuple[str, Tensor, float] | None:
    """Whether it is the "max" or the "min" of a float tensor and a number, with those two."""
    if is_call(tensor, "where") and is_call(tensor.sources[0], "lt"):
        test, bound, x = tensor.sources
        name = {(x, bound): "max", (bound, x): "min"}.get(tuple(test.sources))  # type: ignore[arg-type]
        if name and (value := uniform_value(bound)) is not None:
            return name, x, value
    return None


def _of_one_dtype(*operands: Operand) -> list[Tensor]:
    dtypes = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Tensor)))
    if len(dtypes) > 1:
        names = " and ".join(map(str, dtypes))
        require(0, f"operands must have one type, but are {names}", error=errors.InvalidGraph)

    def as_tensor(x: Operand) -> Tensor:
        if isinstance(x, Tensor):
            return x
        return cast(from_sizes(x), dtypes[0]) if isinstance(x, Dim) else constant(x, dtypes[0])

    return list(map(as_tensor, operands))


def _pointwise(name: str, sources: list[Tensor], dtype: DType) -> Tensor:
    shape = broadcast_shapes(*(source.shape for source in sources))

    def fitted(x: Tensor) -> Tensor:
        """`x`, expanded along any axis that may turn out to be 1 at run time."""
        wanted = [
            1 if n == 1 else m for n, m in zip(x.shape, shape[len(shape) - x.rank :], strict=True)
        ]
        fits = all(n == m or assume(dims.equal(n, m)) for n, m in zip(x.shape, wanted, strict=True))
        return x if fits else expand(x, wanted)

    return node(Pointwise(name), list(map(fitted, sources)), shape, dtype)
