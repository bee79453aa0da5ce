"""Reading and writing at indices that are data."""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Shape
from onnxjit.ops import roles
from onnxjit.ops.arguments import require_one_of, require_rank, require_shape
from onnxjit.ops.arithmetic import modulo
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.ops.slice_writes import write_slices
from onnxjit.tensor import Tensor


@operator("Gather", roles=roles.gathering)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return T.take(x, _integers(indices), axis)


@operator("GatherElements", roles=roles.along(0, data=slice(2)))
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require_rank(indices, x.rank, "the indices")
    index: list[Tensor | int] = list(range(x.rank))
    index[T.normal_axis(axis, x.rank)] = _integers(indices)
    return T.gather(x, indices.shape, index)


@operator("GatherND", domain=MICROSOFT)
@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    valid = int(0 <= batch_dims < min(x.rank, indices.rank))
    T.require(valid, f"batch_dims cannot be {batch_dims}", error=errors.InvalidArgument)
    for axis in range(batch_dims):
        T.require_equal(x.shape[axis], indices.shape[axis], "the batches of data and indices")
    coordinates = _coordinates(indices, x.rank - batch_dims)
    slab = x.shape[batch_dims + len(coordinates) :]
    outer = indices.shape[:-1]
    spread = [T.reshape(c, (*outer, *[1] * len(slab))) for c in coordinates]
    inner = range(len(outer), len(outer) + len(slab))
    return T.gather(x, (*outer, *slab), [*range(batch_dims), *spread, *inner])


@operator("Scatter", roles=roles.along(0, data=slice(3)))
@operator("ScatterElements", roles=roles.along(0, data=slice(3)))
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require_rank(indices, x.rank, "the indices")
    axis = T.normal_axis(axis, x.rank)
    coordinates = [T.positions(indices.shape, other) for other in range(x.rank)]
    coordinates[axis] = T.bounded(_integers(indices), x.shape[axis])
    for other in set(range(x.rank)) - {axis}:
        fits = dims.at_most(indices.shape[other], x.shape[other])
        T.require(fits, "cannot scatter ", indices.shape, " into ", x.shape)
    return _scatter(x, coordinates, indices.shape, updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if reduction == "none" and (written := write_slices(x, indices, updates)) is not None:
        return written
    coordinates = list(map(T.bounded, _coordinates(indices, x.rank), x.shape, strict=False))
    return _scatter(x, coordinates, indices.shape[:-1], updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require_one_of("mode", mode, ("linear", "circular"))
    require_rank(update, cache.rank, "the update")
    axis = T.normal_axis(axis, cache.rank)
    T.require(int(axis > 0), "axis cannot be that of the batch", error=errors.InvalidArgument)
    capacity, outer = cache.shape[axis], (*cache.shape[:axis], update.shape[axis])
    T.require(dims.at_most(outer[-1], capacity), "the update is longer than the cache")
    *coordinates, slots = (T.positions(outer, other) for other in range(axis + 1))
    if starts is not None:
        starts = require_shape(_integers(starts), outer[:1], "the write indices")
        slots += T.reshape(T.cast(starts, T.I64), (outer[0], *[1] * axis))
    if mode == "circular":
        slots = T.remainder(slots, capacity)
    return _scatter(cache, [*coordinates, T.bounded(slots, capacity)], outer, update, "none")


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    require_one_of("(batch_axis, time_axis)", (batch_axis, time_axis), [(0, 1), (1, 0)])
    lengths = require_shape(_integers(lengths), [x.shape[batch_axis]], "the lengths")
    ends = T.reshape(T.cast(lengths, T.I64), T.positions(x.shape, batch_axis).shape)
    times = T.positions(x.shape, time_axis)
    index: list[Tensor | int] = list(range(x.rank))
    index[time_axis] = T.where(times < ends, ends - 1 - times, times)
    return T.gather(x, x.shape, index)


def _integers(indices: Tensor) -> Tensor:
    message = f"indices must be integers, not {indices.dtype}"
    T.require(int(T.is_integer(indices.dtype)), message, error=errors.InvalidGraph)
    return indices


def _coordinates(indices: Tensor, most: int) -> list[Tensor]:
    """Indices into several axes, taken apart along their last axis."""
    require_rank(_integers(indices), 1, "the indices", or_more=True)
    count = T.static_size(indices.shape[-1], "the number of indexed axes")
    message = f"cannot index {count} axes of {most}"
    T.require(int(count <= most), message, error=errors.InvalidArgument)
    return [T.squeeze(T.narrow(indices, -1, axis, 1), -1) for axis in range(count)]


def _scatter(
    x: Tensor, coordinates: Sequence[Tensor], outer: Shape, updates: Tensor, reduction: str
) -> Tensor:
    """Write slabs of `x` at coordinates on its first axes, which are in range and span `outer`."""
    require_one_of("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    indexed, slab = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    updates = require_shape(updates, (*outer, *slab), "the updates")
    if updates.size == 0:
        return x
    rows = T.constant(0, T.I64)
    for coordinate, size in zip(coordinates, indexed, strict=True):
        rows = rows * size + coordinate
    count, width = dims.product(outer), dims.product(slab)
    matrix = T.reshape(x, (dims.product(indexed), width))
    rows, updates = T.reshape(T.expand(rows, outer), [count]), T.reshape(updates, (count, width))
    if reduction == "mean":
        return T.reshape(_scatter_mean(matrix, rows, updates), x.shape)
    combine = None if reduction == "none" else reduction
    if x.dtype == T.BOOL and combine:
        combine = "max" if combine in ("add", "max") else "min"
    return T.reshape(T.scatter_rows(matrix, rows, updates, combine), x.shape)


def _scatter_mean(matrix: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """The old value counts as one of those that are averaged. Integers round down."""
    wide = T.F64 if T.is_float(matrix.dtype) else T.U64 if matrix.dtype.kind == "u" else T.I64
    ones = [T.full((x.shape[0], 1), 1, wide) for x in (matrix, updates)]
    counts = T.scatter_rows(ones[0], rows, ones[1], "add")
    old, new = T.cast(matrix, wide), T.cast(updates, wide)
    if wide == T.F64:
        return T.demote(T.scatter_rows(old, rows, new, "add") / counts, matrix.dtype)
    # Quotients and remainders are summed apart, since the sum itself might overflow.
    shares = T.take(counts, rows, 0)
    whole = T.scatter_rows(old / counts, rows, new / shares, "add")
    rest = T.scatter_rows(T.remainder(old, counts), rows, T.remainder(new, shares), "add")
    return T.cast(whole + (rest - modulo(rest, counts)) / counts, matrix.dtype)
