"""`Tensor`: a lazy array, which is a primitive applied to other tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnxjit import dims, errors, limits
from onnxjit.dims import Dim, Shape, Size, Symbol
from onnxjit.tensor.dtypes import I64, OBJECT, Array, DType
from onnxjit.tensor.scope import Block, current_scope

type Operand = Tensor | float | Dim

MOST_SIZES = 64
"""Integer tensors with up to this many elements may hold `Dim`s."""
_ALWAYS_FOLDED_BYTES = 1024


@dataclass
class Evaluation:
    """What a primitive's NumPy evaluator knows of the result that it is to compute."""

    shape_hint: Shape
    dtype: DType
    values: dict[Symbol, Size] = field(default_factory=dict)

    def size(self, size: Size) -> int:
        value = dims.substitute(size, self.values)
        assert isinstance(value, int), f"{value} has no value yet"
        return value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(self.size, self.shape_hint))


class Primitive:
    """A kind of computation. Subclasses are frozen dataclasses that hold its settings."""

    foldable: ClassVar[bool] = True
    defines: tuple[Symbol, ...] = ()
    """The symbols that get their values when it runs. Only an `Effect` has any."""

    def evaluate(self, at: Evaluation, /, *sources: Any) -> Any:
        """Compute the result with NumPy: this folds constants and is the kernels' oracle."""
        raise NotImplementedError

    def evaluate_sizes(self, at: Evaluation, /, *sources: Array) -> Array | None:
        """The same on object arrays of sizes, or None if sizes cannot express the result."""
        return None

    def sizes(self) -> Sequence[Size]:
        """The run-time sizes among its settings."""
        return ()

    def with_blocks(self, change: Callable[[Block], Block]) -> Primitive:
        """A copy in which each block that it holds is changed."""
        return self


@dataclass(frozen=True, eq=False)
class Parameter(Primitive):
    """An input of a block."""

    name: str
    foldable = False


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    array: Array

    def evaluate(self, at: Evaluation, /) -> Array:
        return self.array


@dataclass(frozen=True)
class Sizes(Primitive):
    """A small integer or boolean tensor whose elements are sizes, such as a shape."""

    elements: tuple[Size, ...]

    def evaluate(self, at: Evaluation, /) -> Array:
        return np.array(list(map(at.size, self.elements))).astype(at.dtype).reshape(at.shape)

    def sizes(self) -> Sequence[Size]:
        return self.elements


def _operator(name: str, *, swap: bool = False) -> Callable[..., Tensor]:
    def method(*operands: Operand) -> Tensor:
        from onnxjit.tensor.pointwise import apply  # which is built on this module

        return apply(name, *(reversed(operands) if swap else operands))

    return method


class Tensor:
    """Arithmetic broadcasts as in NumPy but never promotes: both sides have one dtype.

    `/` on integers truncates. `==` is identity; compare elements with `equal`.
    """

    __slots__ = ("dtype", "is_fixed", "op", "origin", "shape", "sources")
    __array_ufunc__ = None

    def __init__(
        self, op: Primitive, sources: tuple[Tensor, ...], shape: Shape, dtype: DType
    ) -> None:
        self.op, self.sources, self.shape, self.dtype = op, sources, shape, dtype
        self.origin = current_scope().origin
        _require_supported(shape, dtype, self.origin)
        self.is_fixed: bool = (
            (op.foldable or bool(sources))
            and all(source.is_fixed for source in sources)
            and not isinstance(op, Effect)
            and dims.is_static((*shape, *op.sizes()))
        )
        """Whether it is the same in every run, although it may not have been folded."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until run time")

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("not"), _operator("abs")


def _require_supported(shape: Shape, dtype: DType, origin: str) -> None:
    limits.RANK.check(len(shape), origin)
    # A constant in machine code would wrap around, where no check of a run could see it.
    factors = [max(map(abs, n.terms.values())) if isinstance(n, Dim) else n or 1 for n in shape]
    limits.ELEMENTS.check(math.prod(factors), origin)
    if dtype.kind == "c":
        raise errors.NotImplemented(f"{origin or 'the model'} uses complex numbers")


class Effect(Primitive):
    """A primitive that is never folded or merged with its twin, and may define symbols."""

    foldable = False


def node(op: Primitive, sources: Sequence[Tensor], shape: Sequence[Size], dtype: DType) -> Tensor:
    """Apply a primitive. Constants and sizes are folded, and repeats are shared."""
    scope, sources, shape = current_scope(), tuple(sources), tuple(shape)
    if isinstance(op, Effect):
        tensor = Tensor(op, sources, shape, dtype)
        if op.defines:
            scope.definers.append(tensor)
        return tensor
    key = (op, sources, shape, dtype)
    if key not in scope.interned:
        folded = _fold(op, sources, shape, dtype) if op.foldable and sources else None
        scope.interned[key] = Tensor(op, sources, shape, dtype) if folded is None else folded
    return scope.interned[key]


def parameter(name: str, shape: Sequence[Size], dtype: DTypeLike) -> Tensor:
    return node(Parameter(name), (), shape, np.dtype(dtype))


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    array = np.asarray(value, dtype)
    if array.dtype.kind == "U":
        array = array.astype(OBJECT)
    tensor = Tensor(Constant(array), (), array.shape, array.dtype)
    if array.size > MOST_SIZES or array.dtype == OBJECT:
        return tensor
    return current_scope().interned.setdefault((array.dtype, array.shape, array.tobytes()), tensor)


def zero(dtype: DType) -> Tensor:
    """A scalar to pad with. Among strings that is the empty one."""
    return constant("" if dtype == OBJECT else 0, dtype)


def from_sizes(sizes: Size | Sequence[Size] | Array, dtype: DType = I64) -> Tensor:
    """A tensor that holds these sizes."""
    array = np.array(sizes, OBJECT)
    if dims.is_static(array.flat):
        wrapped = np.array([int(size) % 2**64 for size in array.flat], np.uint64)
        return constant(wrapped.astype(dtype).reshape(array.shape))
    return node(Sizes(tuple(array.flat)), (), array.shape, dtype)


def array_of(tensor: Tensor) -> Array | None:
    """Its elements, if it is a constant."""
    return tensor.op.array if isinstance(tensor.op, Constant) else None


def known_sizes(tensor: Tensor) -> Array | None:
    """Its elements as an object array of sizes, if they need no computation at run time."""
    if isinstance(tensor.op, Sizes):
        return np.array(tensor.op.elements, OBJECT).reshape(tensor.shape)  # type: ignore[arg-type]
    array = array_of(tensor)
    if array is None or not may_hold_sizes(tensor.shape, tensor.dtype):
        return None
    return (array.astype(I64) if array.dtype.kind == "b" else array).astype(OBJECT)


def may_hold_sizes(shape: Shape, dtype: DType) -> bool:
    return dtype.kind in "biu" and dims.is_static(shape) and math.prod(shape) <= MOST_SIZES  # type: ignore[operator]


def _fold(op: Primitive, sources: tuple[Tensor, ...], shape: Shape, dtype: DType) -> Tensor | None:
    if not all(isinstance(source.op, Constant | Sizes) for source in sources):
        return None
    if not dims.is_static((*shape, *op.sizes())):
        return None
    at = Evaluation(shape, dtype)
    arrays = [array for source in sources if (array := array_of(source)) is not None]
    if len(arrays) == len(sources):
        budget = max(sum(array.nbytes for array in arrays), _ALWAYS_FOLDED_BYTES)
        if math.prod(at.shape) * dtype.itemsize > budget:
            return None
        with np.errstate(all="ignore"):
            return constant(op.evaluate(at, *arrays), dtype)
    sizes = [known for source in sources if (known := known_sizes(source)) is not None]
    if len(sizes) < len(sources) or not may_hold_sizes(shape, dtype):
        return None
    result = op.evaluate_sizes(at, *sizes)
    return None if result is None else from_sizes(result, dtype)
