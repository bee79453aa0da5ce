"""Choosing and setting up the kernel of a convolution."""

from __future__ import annotations

import numpy as np

from onnxjit import dims
from onnxjit.dims import Symbol
from onnxjit.fuse.graph import Demand
from onnxjit.fuse.groups import Group
from onnxjit.jit import Target
from onnxjit.kernels import expr as E
from onnxjit.kernels.gemm import Gemm, Rows
from onnxjit.kernels.tile import Product, Tile
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.placement import Placement, weight_buffer
from onnxjit.lower.products import packed_slot
from onnxjit.lower.reader import margins
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.traversal import evaluate_fixed


def lower_convolution(storage: Storage, group: Group, target: Target) -> Launch:
    """As a matrix product with a row for each output pixel, read in place through pointers."""
    conv = group.path[0]
    op, (x, weights, fill) = conv.op, conv.sources
    assert isinstance(op, Conv)
    *window, channels, filters = weights.shape
    placement = storage.stored(x, Demand.ROWS)
    if weights.is_fixed and _taps_are_adjacent(conv, placement):
        window, channels = [*window[:-1], 1], window[-1] * channels
    batch, row = (
        dims.counter("batch", op.groups),
        dims.counter("row", dims.product(conv.shape[:-1])),
    )
    tap, depth = dims.counter("tap", dims.product(window)), dims.counter("depth", channels)
    column = dims.counter("column", filters // op.groups)
    image, *pixel = dims.unflatten_index(row, conv.shape[:-1])
    offsets = dims.unflatten_index(tap, window)
    place = op.source_pixel(pixel, offsets)
    filter_ = dims.flatten_index(
        [0 if op.groups == 1 else batch, column], [op.groups, column.extent]
    )
    tile = Tile.fitting(target, Product(conv.dtype), column.extent)

    reader = storage.reader()
    left = Rows(
        reader.load(x, placement, (image, *place, 0 if op.groups == 1 else batch * channels))
    )
    padded = [axis for axis in range(len(place)) if op.before[axis] != 0 or op.after[axis] != 0]
    if inside := margins([place[axis] for axis in padded], [x.shape[axis + 1] for axis in padded]):
        padding = np.full(dims.typical(channels), evaluate_fixed(fill))
        left = Rows(left.start, inside, reader.slot(weight_buffer(padding)))
    panels: E.Expr | int
    if weights.is_fixed:
        matrices = evaluate_fixed(weights).reshape(-1, op.groups, dims.typical(column.extent))
        panels = packed_slot(reader, tile, matrices.swapaxes(0, 1))
    else:
        panels = reader.read(weights, (*offsets, depth, filter_))
    epilogue = lower_epilogue(
        storage, reader, group, (image, *pixel, filter_), (batch, row, column), tile.lanes
    )
    return reader.launch(Gemm(tile, batch, tap, depth, left, panels, epilogue))


def _taps_are_adjacent(conv: Tensor, placement: Placement) -> bool:
    """Whether the taps along the last axis of space are always one run of memory."""
    op, x = conv.op, conv.sources[0]
    assert isinstance(op, Conv)
    index = dims.counters(x.shape)
    if op.groups > 1 or op.dilations[-1] > 1 or not isinstance(index[-2], Symbol):
        return False
    is_unpadded = op.before[-1] == op.after[-1] == 0
    return is_unpadded and dims.stride_along(placement.offset(index), index[-2]) == x.shape[-1]
