"""PyTorch exports `x[a:b, c:d] = y` as a ScatterND that lists the place of every element."""

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Index, Size
from onnxjit.ops.arguments import likely_at_most
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.movement import Concat, Iota, View

_LEAST_SHARE = 1 / 4
"""A smaller part of a tensor is quicker to scatter into a copy."""


def write_slices(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
    """A choice between `x` and the updates, if the indices spell a slice of each axis."""
    lengths = indices.shape[:-1]
    if not 0 < len(lengths) <= x.rank or indices.shape[-1] != len(lengths):
        return None
    fits = (updates.shape, updates.dtype) == ((*lengths, *x.shape[len(lengths) :]), x.dtype)
    is_large = dims.typical(updates.size) >= _LEAST_SHARE * dims.typical(x.size)
    if not (fits and is_large and x.dtype != T.OBJECT and (starts := _starts(indices, x.shape))):
        return None
    inside = T.constant(True)
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        if length != x.shape[axis]:
            place = T.positions(x.shape, axis)
            inside &= (place >= start) & (place < start + length)

    def nearest(index: Index) -> Index:
        axes = zip(index, starts, lengths, strict=False)
        return *(dims.clamp(i - start, 0, n - 1) for i, start, n in axes), *index[len(starts) :]

    return T.where(inside, T.remap(updates, x.shape, nearest), x)


def _starts(indices: Tensor, shape: dims.Shape) -> list[Size] | None:
    """Of slices that are not empty, have the step 1, and lie within `shape`."""
    index, starts = dims.counters(indices.shape[:-1]), []
    for axis, (counter, length, size) in enumerate(zip(index, indices.shape, shape, strict=False)):
        formula = _formula(indices, (*index, axis))
        if formula is None or not dims.symbols_of(start := formula - counter).isdisjoint(index):
            return None
        if not all(map(likely_at_most, (0, 1, start + length), (start, length, size), strict=True)):
            return None
        starts.append(start)
    return starts


def _formula(x: Tensor, index: Index) -> Size | None:
    """The element at `index`, if it comes from evenly spaced numbers."""
    if isinstance(x.op, View):
        return _formula(x.sources[0], x.op.source_index(x, index))
    if isinstance(x.op, Iota):
        return index[0]
    if not x.rank or not isinstance(last := index[-1], int):
        return _spacing(T.array_of(x), index)
    if x.op == Concat(x.rank - 1) and all(piece.shape[-1] == 1 for piece in x.sources):
        return _formula(x.sources[last], (*index[:-1], 0))
    array = T.array_of(x)
    return None if array is None else _spacing(array[..., last], index[:-1])


def _spacing(array: Array | None, index: Index) -> Size | None:
    if array is None or array.dtype != T.I64 or array.size == 0:
        return None
    formula: Size = int(array.flat[0])
    for axis, entry in enumerate(index):
        steps = np.diff(array, axis=axis)
        if steps.size and steps.min() != steps.max():
            return None
        formula += entry * int(steps.flat[0] if steps.size else 0)
    return formula
