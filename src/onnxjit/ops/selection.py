"""Operators that pick elements by their values."""

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import one_size, require_rank
from onnxjit.ops.indexing import gather_elements
from onnxjit.ops.registry import operator
from onnxjit.runtime.host import arrays as host
from onnxjit.tensor import Tensor


@operator("TopK", roles=roles.along(-1))
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    count = one_size(k, "k") if isinstance(k, Tensor) else k
    rows = T.move_axis(x, axis, -1)
    indices = T.top_indices(rows, count, largest=bool(largest))
    values = gather_elements(rows, indices, axis=-1)
    return T.move_axis(values, -1, axis), T.move_axis(indices, -1, axis)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    found = true_positions(~T.equal(x, T.zero(x.dtype)) if x.dtype != T.BOOL else x)
    if x.rank == 0 or found.size == 0:
        return T.full((x.rank, found.size), 0, T.I64)
    coordinates = []
    for size in reversed(x.shape[1:]):
        outer = found / size
        coordinates.append(found - outer * size)
        found = outer
    return T.concat([T.unsqueeze(row, 0) for row in (found, *reversed(coordinates))], 0)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_rank(condition, 1, "the condition")
    if axis is None:
        x, axis = T.reshape(x, [x.size]), 0
    return T.take(x, true_positions(condition), axis)


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the true elements, in order."""
    size = mask.size
    if mask.is_fixed:
        return T.constant(np.flatnonzero(T.static_value(mask, "the mask")), T.I64)
    mask = T.reshape(mask, [size])
    ones = T.cast(mask, T.I64)
    count = T.measure(T.reduce("add", ones, [0]), size)
    # The false elements all go to one spare slot at the end.
    slots = T.where(mask, T.accumulate("add", ones, 0) - 1, count)
    blank = T.full((count + 1, 1), 0, T.I64)
    packed = T.scatter_rows(blank, slots, T.unsqueeze(T.arange(size), 1))
    return T.narrow(T.reshape(packed, [count + 1]), 0, 0, count)


@operator("Unique", on_host=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    if axis is None:
        x, axis = T.reshape(x, [x.size]), 0
    if x.rank == 1 and x.dtype != T.OBJECT:
        firsts, inverse, counts = _unique_numbers(T.promote(x), ascending=bool(sorted))
        return [T.take(x, firsts, axis), firsts, inverse, counts]
    slices = T.move_axis(T.promote(x), axis, 0)
    rows = T.reshape(slices, (slices.shape[0], dims.product(slices.shape[1:])))
    table, inverse = T.host_call(
        host.unique_rows,
        [rows],
        [((2, None), T.I64), (rows.shape[:1], T.I64)],
        ascending=bool(sorted),
    )
    firsts, counts = (T.squeeze(T.narrow(table, 0, row, 1), 0) for row in (0, 1))
    return [T.take(x, firsts, axis), firsts, inverse, counts]


def _unique_numbers(x: Tensor, *, ascending: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Where each distinct number first appears; which of them each element is; and their counts."""
    inverse = T.number_distinct(x)
    count = T.measure(T.maximum(T.reduce("max", inverse, [0]), -1) + 1, x.size)

    def collect(places: Tensor, values: Tensor, combine: str | None, start: dims.Size) -> Tensor:
        table = T.expand(T.from_sizes(start), (count, 1))
        return T.squeeze(T.scatter_rows(table, places, T.unsqueeze(values, 1), combine), 1)

    firsts = collect(inverse, T.arange(x.size), "min", x.size)
    counts = collect(inverse, T.full(x.shape, 1, T.I64), "add", 0)
    if not ascending:
        return firsts, inverse, counts
    order = T.top_indices(T.take(x, firsts, 0), count, largest=False)
    ranks = collect(order, T.arange(count), None, 0)
    return T.take(firsts, order, 0), T.take(ranks, inverse, 0), T.take(counts, order, 0)
