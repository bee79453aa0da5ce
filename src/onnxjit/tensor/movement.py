"""Primitives that move elements and compute nothing. Each is an index map until it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims, errors
from onnxjit.dims import Index, Shape, Size, Symbol
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, constant, node
from onnxjit.tensor.dtypes import I64, OBJECT, Array, DType
from onnxjit.tensor.scope import assume, current_scope, require, require_equal


class Movement(Primitive):
    def evaluate_sizes(self, at: Evaluation, /, *sources: Array) -> Array | None:
        return np.asarray(self.evaluate(at, *sources), OBJECT)


class View(Movement):
    """Each element of the result is one element of the only source."""

    def source_index(self, view: Tensor, index: Index) -> Index:
        raise NotImplementedError


class Rearrangement(View):
    """A view that shows every element of its source exactly once."""

    def result_index(self, view: Tensor, index: Index) -> Index:
        raise NotImplementedError


@dataclass(frozen=True)
class Reshape(Rearrangement):
    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        return source.reshape(at.shape)

    def source_index(self, view: Tensor, index: Index) -> Index:
        return reshape_index(index, view.shape, view.sources[0].shape)

    def result_index(self, view: Tensor, index: Index) -> Index:
        return reshape_index(index, view.sources[0].shape, view.shape)


@dataclass(frozen=True)
class Permute(Rearrangement):
    order: tuple[int, ...]

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        return source.transpose(self.order)

    def source_index(self, view: Tensor, index: Index) -> Index:
        return tuple(index[self.order.index(axis)] for axis in range(len(index)))

    def result_index(self, view: Tensor, index: Index) -> Index:
        return tuple(index[axis] for axis in self.order)


@dataclass(frozen=True)
class Remap(View):
    """Any other view: `reads` is the source index, in terms of the result's index `at`."""

    at: Index
    reads: Index

    def source_index(self, view: Tensor, index: Index) -> Index:
        values = {v: i for v, i in zip(self.at, index, strict=True) if isinstance(v, Symbol)}
        return tuple(dims.substitute(entry, values) for entry in self.reads)

    def sizes(self) -> Sequence[Size]:
        return tuple(dims.symbols_of(*self.reads).difference(self.at))

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        if 0 in at.shape:
            return np.empty(at.shape, source.dtype)
        grid = dict(zip(self.at, np.indices(at.shape, sparse=True), strict=True))
        index = tuple(_tabulate(dims.substitute(entry, at.values), grid) for entry in self.reads)
        return np.broadcast_to(source[(*index, ...)], at.shape)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Pad(Movement):
    """The first source, shifted by `before` and surrounded by the second, a scalar."""

    before: tuple[Size, ...]

    def sizes(self) -> Sequence[Size]:
        return self.before

    def evaluate(self, at: Evaluation, /, source: Array, fill: Array) -> Array:
        result = np.full(at.shape, fill, source.dtype)
        starts = zip(map(at.size, self.before), source.shape, strict=True)
        result[tuple(slice(start, start + size) for start, size in starts)] = source
        return result


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Array:
        return np.concatenate(sources, self.axis)


@dataclass(frozen=True)
class Iota(Primitive):
    def evaluate(self, at: Evaluation, /) -> Array:
        return np.arange(at.shape[0], dtype=I64)


def base_of(x: Tensor) -> Tensor:
    """The tensor behind any number of views."""
    while isinstance(x.op, View):
        x = x.sources[0]
    return x


def normal_axis(axis: int, rank: int) -> int:
    """Check an axis that may count from the end, and make it count from the start."""
    valid = int(-rank <= axis < rank)
    require(valid, f"axis {axis} is out of range for rank {rank}", error=errors.InvalidArgument)
    return int(axis) % rank


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    require(dims.equal(x.size, dims.product(shape)), "cannot reshape ", x.shape, " to ", shape)
    if isinstance(x.op, Permute) and _moves_only_ones(x.sources[0], x.op.order):
        x = x.sources[0]
    if isinstance(x.op, Reshape):
        x = x.sources[0]
    return x if shape == x.shape else node(Reshape(), [x], shape, x.dtype)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """Insert axes of size 1; `axes` are positions in the result."""
    shape = list(x.shape)
    for axis in sorted(normal_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = {normal_axis(axis, x.rank) for axis in axes}
    for axis in sorted(dropped):
        require(dims.equal(x.shape[axis], 1), f"cannot squeeze axis {axis} of ", x.shape)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(normal_axis(axis, x.rank) for axis in order)
    valid = int(sorted(order) == list(range(x.rank)))
    require(valid, f"{list(order)} is not an order of {x.rank} axes")
    if isinstance(x.op, Permute):
        order, x = tuple(x.op.order[axis] for axis in order), x.sources[0]
    if order == tuple(range(x.rank)):
        return x
    shape = [x.shape[axis] for axis in order]
    if isinstance(x.op, Reshape) and _moves_only_ones(x, order):
        return reshape(x, shape)
    return node(Permute(order), [x], shape, x.dtype)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(normal_axis(destination, x.rank), order.pop(normal_axis(source, x.rank)))
    return permute(x, order)


def remap(x: Tensor, shape: Sequence[Size], reads: Callable[[Index], Sequence[Size]]) -> Tensor:
    """The tensor whose element at `index` is `x[reads(index)]`.

    Nothing checks these reads: the caller must `require` whatever keeps them inside `x`.
    """
    shape, at = tuple(shape), dims.counters(shape, "v")
    index = tuple(reads(at))
    assert len(index) == x.rank
    if shape == x.shape and index == at:
        return x
    return node(Remap(at, index), [x], shape, x.dtype)


def narrow(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """`length` elements along `axis`, from `start` on. The caller keeps them in range."""
    axis = normal_axis(axis, x.rank)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return remap(x, shape, lambda i: (*i[:axis], start + i[axis] * step, *i[axis + 1 :]))


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1 and size != result[axis]:
                result[axis] = size if result[axis] == 1 else _meet(result[axis], size, shapes)
    return tuple(result)


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast `x` to exactly `shape`."""
    shape = tuple(shape)
    require(int(x.rank <= len(shape)), "cannot broadcast ", x.shape, " to ", shape)

    def read(size: Size, wanted: Size, entry: Size) -> Size:
        if size == 1:
            return 0
        if assume(dims.equal(size, wanted)):
            return entry
        fits = dims.either(dims.equal(size, wanted), dims.equal(size, 1))
        require(fits, "cannot broadcast ", x.shape, " to ", shape)
        return entry * dims.at_most(2, size)

    skip = len(shape) - x.rank
    return remap(
        x, shape, lambda index: list(map(read, x.shape, shape[skip:], index[skip:], strict=True))
    )


def full(shape: Sequence[Size], value: float, dtype: DType) -> Tensor:
    return expand(constant(value, dtype), shape)


def arange(count: Size) -> Tensor:
    """The int64 values 0, 1, ..., `count` - 1."""
    if isinstance(count, int) and count <= 128:
        return constant(np.arange(count, dtype=I64))
    return node(Iota(), (), [count], I64)


def positions(shape: Sequence[Size], axis: int) -> Tensor:
    """Each element's index along `axis`, with size 1 on the other axes."""
    axis = normal_axis(axis, len(shape))
    return reshape(arange(shape[axis]), [n if a == axis else 1 for a, n in enumerate(shape)])


def pad(x: Tensor, before: Sequence[Size], after: Sequence[Size], fill: Tensor) -> Tensor:
    """Surround `x` with a scalar. No amount may be negative."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    for amount in (*before, *after):
        require(dims.at_most(0, amount), "padding cannot be negative, but is ", amount)
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    return node(Pad(tuple(before)), [x, reshape(fill, ())], shape, x.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = normal_axis(axis, first.rank)
    for part in parts[1:]:
        alike = int(part.rank == first.rank and part.dtype == first.dtype)
        require(alike, f"cannot join {first.dtype}", first.shape, f" and {part.dtype}", part.shape)
        for other in set(range(first.rank)) - {axis}:
            require_equal(first.shape[other], part.shape[other], f"the sizes of axis {other}")
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    shape = [min(sizes, key=_complexity) for sizes in zip(*(p.shape for p in parts), strict=True)]
    shape[axis] = sum(part.shape[axis] for part in parts)
    return node(Concat(axis), parts, shape, first.dtype)


def reshape_index(index: Index, shape: Shape, new_shape: Shape) -> Index:
    """The same element's index after a reshape. Axes are matched in the smallest groups."""
    if 0 in shape:
        return (0,) * len(new_shape)
    result: list[Size] = []
    start = 0
    for end in range(1, len(shape)):
        count, done = dims.product(shape[start:end]), len(result)
        for stop in range(done, len(new_shape)):
            if dims.product(new_shape[done:stop]) == count:
                position = dims.flatten_index(index[start:end], shape[start:end])
                result += dims.unflatten_index(position, new_shape[done:stop])
                start = end
                break
    position = dims.flatten_index(index[start:], shape[start:])
    return (*result, *dims.unflatten_index(position, new_shape[len(result) :]))


def _moves_only_ones(x: Tensor, order: Sequence[int]) -> bool:
    """Whether this permutation of its axes is no more than a reshape."""
    long_axes = [axis for axis in order if x.shape[axis] != 1]
    return long_axes == sorted(long_axes)


def _meet(left: Size, right: Size, shapes: Sequence[Shape]) -> Size:
    """The broadcast of two different sizes, neither known to be 1."""
    # A size absorbs those that it was broadcast from, or each residual layer would nest it deeper.
    origins = current_scope().broadcasts
    lefts, rights = (origins.get(size, frozenset([size])) for size in (left, right))
    if lefts >= rights or lefts <= rights:
        return left if lefts >= rights else right
    simpler = min(left, right, key=_complexity)
    if assume(dims.equal(left, right)):
        return simpler
    fits = dims.either(dims.equal(left, right), dims.equal(left, 1), dims.equal(right, 1))
    require(fits, "cannot broadcast ", *[part for s in shapes for part in (" with ", s)][1:])
    for size in (left, right):
        if dims.equal(size, 1) == 0:
            return size
    result = dims.maximum(left, right) * dims.minimum(dims.minimum(left, right), 1)
    if result not in (left, right):
        origins.setdefault(result, lefts | rights)
    return result


def _complexity(size: Size) -> int:
    if isinstance(size, int):
        return 0
    return sum(1 if isinstance(atom, Symbol) else 8 for term in size.terms for atom in term)


def _tabulate(size: Size, grid: dict[Size, Array]) -> Array:
    """The values of `size` over a grid of its symbols."""
    if isinstance(size, int):
        return np.asarray(size)
    if isinstance(size, Symbol):
        return grid[size]
    if isinstance(size, dims.functions.Function):
        arguments = [_tabulate(argument, grid) for argument in size.arguments]
        return np.asarray(_TABULATORS[type(size)](*arguments))
    total = np.asarray(0)
    for monomial, factor in size.terms.items():
        total = total + factor * dims.product(_tabulate(atom, grid) for atom in monomial)  # type: ignore[misc]
    return total


_TABULATORS: dict[type, Callable[..., Array]] = {
    dims.functions.Quotient: lambda top, bottom: top // np.maximum(bottom, 1),
    dims.functions.Min: np.minimum,
    dims.functions.Max: np.maximum,
    dims.functions.Step: lambda size: (size >= 0).astype(I64),
}
