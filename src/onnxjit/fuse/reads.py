"""Which elements of its sources a tensor reads to compute one of its own."""

import itertools
from collections.abc import Sequence

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.tensor import Tensor
from onnxjit.tensor.indexing import Gather
from onnxjit.tensor.movement import Concat, Pad, Rearrangement, View
from onnxjit.tensor.pointwise import broadcast_index
from onnxjit.tensor.reduction import Reduce


def source_indices(tensor: Tensor, index: Index, gathered: Sequence[Symbol] = ()) -> list[Index]:
    """An index for each source. Those of padded and joined tensors may lie outside them.

    `gathered` are the symbols that stand for the values of a gather's index tensors.
    """
    op, sources = tensor.op, tensor.sources
    match op:
        case View():
            return [op.source_index(tensor, index)]
        case Pad():
            return [tuple(entry - shift for entry, shift in zip(index, op.before, strict=True)), ()]
        case Concat():
            starts = itertools.accumulate((s.shape[op.axis] for s in sources[:-1]), initial=0)
            return [
                (*index[: op.axis], index[op.axis] - start, *index[op.axis + 1 :])
                for start in starts
            ]
        case Gather():
            unknown = (dims.symbol(f"#{id(tensor)}.{n}") for n in itertools.count())
            given = itertools.chain(gathered, unknown)
            read = tuple(next(given) if axis is None else index[axis] for axis in op.follows)
            return [read, *(broadcast_index(index, source.shape) for source in sources[1:])]
    return [broadcast_index(index, source.shape) for source in sources]


def fold_loops(reduction: Tensor, index: Index, around: Sequence[Symbol]) -> tuple[Symbol, ...]:
    """The counters with which to compute an element of a reduction inside the loops `around`.

    Loops along the very row that is reduced lend their counters, so that all passes over that row
    spell an element the same way.
    """
    assert isinstance(reduction.op, Reduce)
    extents = [reduction.sources[0].shape[axis] for axis in reduction.op.axes]
    row = tuple(loop for loop in around if loop not in dims.symbols_of(*index))
    if [loop.extent for loop in row] == extents:
        return row
    return tuple(dims.counter(f"r{number}", n) for number, n in enumerate(extents, len(around)))


def fold_index(reduction: Tensor, index: Index, loops: Sequence[Symbol]) -> Index:
    assert isinstance(reduction.op, Reduce)
    counters = dict(zip(reduction.op.axes, loops, strict=True))
    return tuple(counters.get(axis, entry) for axis, entry in enumerate(index))


def index_forward(path: Sequence[Tensor], index: Index) -> Index:
    """The element at the end of a one-to-one chain that comes from `index` at its start."""
    for tensor in path[1:]:
        if isinstance(tensor.op, Rearrangement):
            index = tensor.op.result_index(tensor, index)
        else:
            index = (0,) * (tensor.rank - len(index)) + index
    return index


def index_backward(path: Sequence[Tensor], index: Index) -> Index:
    for source, tensor in reversed(list(itertools.pairwise(path))):
        index = source_indices(tensor, index)[tensor.sources.index(source)]
    return index
