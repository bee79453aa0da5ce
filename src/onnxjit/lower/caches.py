"""Letting attention copy a key/value cache while it reads it, when it decodes a single token."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnxjit import dims
from onnxjit.dims import Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.attention import Attention
from onnxjit.kernels.decoding import Past
from onnxjit.lower.placement import axis_order
from onnxjit.lower.reader import Reader
from onnxjit.lower.storage import Extension, Storage
from onnxjit.tensor.movement import Concat


def with_caches(storage: Storage, reader: Reader, kernel: Attention) -> Attention:
    if not kernel.may_decode:
        return kernel
    keys, values = (
        _take_over_copy(storage, reader, kernel, matrix, depth)
        for matrix, depth in ((kernel.keys, kernel.depth), (kernel.values, kernel.epilogue.column))
    )
    return replace(kernel, past_keys=keys, past_values=values)


def _take_over_copy(
    storage: Storage, reader: Reader, kernel: Attention, matrix: E.Expr, depth: Symbol
) -> Past | None:
    """If the matrix is all that has read an extension so far, and reads all of it."""
    parts = kernel.queries, kernel.keys, kernel.weights, kernel.values, kernel.store.value
    slots = Counter(load.slot for part in parts for load in E.loads(part))
    for load in E.loads(matrix):
        extension = storage.extensions.get(reader.operand(load.slot))
        if extension is None or slots[load.slot] > 1 or not _is_unread(storage, extension):
            continue
        reading = _whole_reading(extension, kernel, depth)
        if reading and load.offset == extension.whole.offset(reading.at):
            is_needed = 1 - dims.equal(kernel.epilogue.row.extent, 1)
            position = storage.steps.index(extension.copy)
            storage.steps[position] = replace(extension.copy, is_needed=is_needed)
            source = reader.load(extension.join.sources[0], extension.source, reading.at)
            early = E.transform(matrix, partial(_swap, load, source))
            copy = E.Store(load.slot, load.offset, source)
            return Past(reading.length, early, copy, kernel.head, reading.sharers)
    return None


class _Reading(NamedTuple):
    at: dims.Index
    length: dims.Size
    """Of the past."""
    sharers: int


def _whole_reading(extension: Extension, kernel: Attention, depth: Symbol) -> _Reading | None:
    """How the kernel would read all of the join as its cache, if the sizes allow that."""
    join, order = extension.join, axis_order(extension.whole, extension.join.shape)
    assert isinstance(join.op, Concat)
    if not order or order[-1] == join.op.axis:
        return None
    *outer, across = (axis for axis in order if axis != join.op.axis)
    sizes = [join.shape[axis] for axis in outer]
    sharers = kernel.head.extent // dims.product(sizes) if 0 not in sizes else None
    if not isinstance(sharers, int) or sharers < 1:
        return None
    extents = sharers * dims.product(sizes), join.shape[join.op.axis], join.shape[across]
    if extents != (kernel.head.extent, kernel.key.extent, depth.extent):
        return None
    entries = dict(zip(outer, dims.unflatten_index(kernel.head // sharers, sizes), strict=True))
    entries |= {join.op.axis: kernel.key, across: depth}
    index = tuple(entries[axis] for axis in range(join.rank))
    return _Reading(index, join.sources[0].shape[join.op.axis], sharers)


def _is_unread(storage: Storage, extension: Extension) -> bool:
    later = storage.steps[extension.steps_before :]
    is_pending = extension.copy in storage.steps
    return is_pending and not any(extension.whole.buffer in step.buffers for step in later)


def _swap(old: E.Expr, new: E.Expr, part: E.Expr) -> E.Expr:
    return new if part is old else part
