"""Reading and writing at indices that are data. Every such index is checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims, errors
from onnxjit.dims import Size
from onnxjit.tensor import formulas
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, known_sizes, node
from onnxjit.tensor.dtypes import I64, OBJECT, Array
from onnxjit.tensor.movement import expand, narrow, normal_axis, reshape, squeeze
from onnxjit.tensor.pointwise import cast
from onnxjit.tensor.scope import current_scope, require, require_equal


@dataclass(frozen=True)
class Bounded(Primitive):
    """Indices into an axis of size `limit`: negative ones wrap, and others outside fail."""

    limit: Size
    origin: str

    def sizes(self) -> Sequence[Size]:
        return (self.limit,)

    def evaluate(self, at: Evaluation, /, indices: Array) -> Array:
        limit = at.size(self.limit)
        for index in indices[(indices < -limit) | (indices >= limit)][:1]:
            message = (self.origin, ": ", *out_of_range(index, limit))
            raise errors.InvalidArgument("".join(map(str, message)))
        return np.where(indices < 0, indices + limit, indices)


@dataclass(frozen=True)
class Gather(Primitive):
    """Reads the first source. Each of its axes follows an axis of the result, or where
    `follows` says None, the next source: `Bounded` indices that broadcast to the result.
    """

    follows: tuple[int | None, ...]

    def evaluate(self, at: Evaluation, /, data: Array, *indices: Array) -> Array:
        grid, given = np.indices(at.shape, sparse=True), iter(indices)
        index = tuple(next(given) if axis is None else grid[axis] for axis in self.follows)
        return np.broadcast_to(data[(*index, ...)], at.shape)

    def evaluate_sizes(self, at: Evaluation, /, *sources: Array) -> Array | None:
        data, *indices = sources
        if not all(dims.is_static(index.flat) for index in indices):
            return None
        return np.asarray(self.evaluate(at, data, *(i.astype(I64) for i in indices)), OBJECT)


@dataclass(frozen=True)
class Scatter(Primitive):
    """A copy of a matrix in which rows are replaced by, or combined with, updates, in order."""

    combine: str | None

    def evaluate(self, at: Evaluation, /, data: Array, rows: Array, updates: Array) -> Array:
        result = data.copy()
        if self.combine is None:
            result[rows] = updates
        else:
            formulas.ON_ARRAYS[self.combine].at(result, rows, updates)  # type: ignore[attr-defined]
        return result


def out_of_range(index: Size, limit: Size) -> tuple[str | Size, ...]:
    return "index ", index, " is out of range for an axis of size ", limit


def bounded(indices: Tensor, limit: Size) -> Tensor:
    """int64 indices in `range(limit)`; see `Bounded`."""
    if isinstance(indices.op, Bounded) and indices.op.limit == limit:
        return indices
    possible = dims.either(dims.at_most(1, limit), dims.equal(indices.size, 0))
    require(possible, "cannot index an empty axis", error=errors.InvalidArgument)
    return node(Bounded(limit, current_scope().origin), [cast(indices, I64)], indices.shape, I64)


def gather(x: Tensor, shape: Sequence[Size], index: Sequence[Tensor | int]) -> Tensor:
    """A tensor of `shape`. Each entry of `index` serves one axis of `x`.

    A tensor gives indices and must broadcast to `shape`. An int names the axis of the result
    whose position is used; that axis must be no longer than the one of `x`.
    """
    indices = []
    for entry, size in zip(index, x.shape, strict=True):
        if isinstance(entry, Tensor):
            wanted = zip(entry.shape, shape[len(shape) - entry.rank :], strict=True)
            indices.append(bounded(expand(entry, [1 if n == 1 else m for n, m in wanted]), size))
        else:
            require(
                dims.at_most(shape[entry], size), "cannot gather ", tuple(shape), " from ", x.shape
            )
    follows = tuple(None if isinstance(entry, Tensor) else entry for entry in index)
    return node(Gather(follows), [x, *indices], shape, x.dtype)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take`."""
    axis = normal_axis(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    known = known_sizes(indices)
    if known is not None and known.size == 1:
        index = known.item()
        inside = dims.at_most(-size, index) * dims.at_most(index, size - 1)
        require(inside, *out_of_range(index, size), error=errors.InvalidArgument)
        start = index + dims.at_most(index, -1) * size
        return reshape(squeeze(narrow(x, axis, start, 1), axis), shape)
    spread = reshape(indices, (*indices.shape, *[1] * len(after)))
    return gather(x, shape, [*range(axis), spread, *range(len(shape) - len(after), len(shape))])


def scatter_rows(data: Tensor, rows: Tensor, updates: Tensor, combine: str | None = None) -> Tensor:
    """`data` [n, width] with `updates` [m, width] written at `rows` [m].

    `combine` is "add", "mul", "max" or "min"; without it the last update of a row wins.
    """
    require_equal(rows.shape[0], updates.shape[0], "the numbers of indices and of updates")
    require_equal(data.shape[1], updates.shape[1], "the widths of the data and of the updates")
    require(int(data.dtype == updates.dtype), f"cannot update {data.dtype} with {updates.dtype}")
    can_combine = int(combine is None or data.dtype != OBJECT)
    require(
        can_combine, "strings cannot be added, multiplied or ordered", error=errors.InvalidGraph
    )
    sources = [data, bounded(rows, data.shape[0]), updates]
    return node(Scatter(combine), sources, data.shape, data.dtype)
