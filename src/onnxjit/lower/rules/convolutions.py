"""Convolutions in the forms that their kernels take."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.jit import Target
from onnxjit.kernels.products import Product
from onnxjit.kernels.tile import Tile
from onnxjit.lower.filters import choose_filters
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.core import node
from onnxjit.tensor.traversal import evaluate_fixed

_FEW_CHANNELS = 8
_LONG_FILTERS, _LONGEST_PART = range(9, 33), 6
_SPLITTING_COST, _STACKING_COST = 1.2, 1.6
_MOST_STACKED = 5
_FEW_FILTERS, _WIDE_FILTERS, _LEAST_DEPTH = 4, range(5, 16), 32


def repeat_depthwise_channels(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Several filters for each channel are one filter for each of its copies."""
    if not isinstance(conv.op, Conv) or not sources[1].is_fixed:
        return None
    x, weights, fill = sources
    filters = dims.typical(weights.shape[-1])
    copies = filters // conv.op.groups
    if weights.shape[-2] != 1 or conv.op.groups == 1 or not 1 < copies <= _FEW_CHANNELS:
        return None
    repeated = T.remap(x, (*x.shape[:-1], filters), lambda i: (*i[:-1], i[-1] // copies))
    return node(replace(conv.op, groups=filters), [repeated, weights, fill], conv.shape, conv.dtype)


def whole_axis_as_channels(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A filter that covers all of the last axis of space does not slide along it."""
    op = conv.op
    if not isinstance(op, Conv) or conv.rank < 4 or op.groups > 1 or not sources[1].is_fixed:
        return None
    x, weights, fill = sources
    width, channels, filters = map(dims.typical, weights.shape[-3:])
    is_covered = x.shape[-2] == width != 1 and op.dilations[-1] == 1
    if not is_covered or (op.before[-1], op.after[-1]) != (0, 0) or channels > _FEW_CHANNELS:
        return None
    merged = [
        T.reshape(x, (*x.shape[:-2], width * channels)),
        T.reshape(weights, (*weights.shape[:-3], width * channels, filters)),
        fill,
    ]
    shorter = Conv(op.strides[:-1], op.dilations[:-1], op.before[:-1], op.after[:-1], 1)
    return T.reshape(node(shorter, merged, (*conv.shape[:-2], filters), conv.dtype), conv.shape)


def split_long_filter(target: Target, conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A filter too long for minimal filtering is the sum of shorter ones, each moved along.

    Their padding may be negative, which only the kernels understand.
    """
    op = conv.op
    if not isinstance(op, Conv) or not sources[1].is_fixed or conv.dtype != T.F32:
        return None
    x, weights, fill = sources
    taps, gap = dims.typical(weights.shape[-3]), op.dilations[-1]
    if taps not in _LONG_FILTERS:
        return None
    count, parts = -(-taps // _LONGEST_PART), []
    for start, stop in itertools.pairwise(taps * n // count for n in range(count + 1)):
        moved = replace(
            op,
            before=(*op.before[:-1], op.before[-1] - start * gap),
            after=(*op.after[:-1], op.after[-1] - (taps - stop) * gap),
        )
        part = T.narrow(weights, weights.rank - 3, start, stop - start)
        parts.append(node(moved, [x, part, fill], conv.shape, conv.dtype))
    tile = Tile.fitting(target, Product(T.F32), conv.shape[-1])
    gains = all(choose_filters(part, tile, _SPLITTING_COST) for part in parts)
    return sum(parts[1:], parts[0]) if gains else None


def taps_as_columns(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A few wide filters fill few lanes. So each tap across gets columns of its own, whose results
    are then moved along and added.
    """
    op = conv.op
    if not isinstance(op, Conv) or not sources[1].is_fixed or conv.dtype != T.F32:
        return None
    x, weights, fill = sources
    *down, taps, channels, filters = map(dims.typical, weights.shape)
    is_plain = op.groups == op.strides[-1] == 1
    if not is_plain or filters > _FEW_FILTERS or taps not in _WIDE_FILTERS:
        return None
    if math.prod(down) * channels < _LEAST_DEPTH:
        return None
    regrouped = np.moveaxis(evaluate_fixed(weights), -3, -2).reshape(*down, 1, channels, -1)
    width = op.before[-1] + x.shape[-2] + op.after[-1]
    shape = (*conv.shape[:-2], width, taps * filters)
    parts = node(op, [x, T.constant(regrouped), fill], shape, conv.dtype)
    first, *others = (
        T.narrow(
            T.narrow(parts, -1, tap * filters, filters), -2, tap * op.dilations[-1], conv.shape[-2]
        )
        for tap in range(taps)
    )
    return sum(others, first)


def convolve_by_planes(target: Target, conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Minimal filters have two axes. So a third joins the batch, and its taps the channels."""
    op = conv.op
    if not isinstance(op, Conv) or conv.rank != 5 or not sources[1].is_fixed or conv.dtype != T.F32:
        return None
    x, weights, fill = sources
    taps, *window, channels, filters = map(dims.typical, weights.shape)
    if op.groups > 1 or taps > _MOST_STACKED:
        return None
    images, planes = conv.shape[:2]
    padded = T.pad(x, [0, op.before[0], 0, 0, 0], [0, op.after[0], 0, 0, 0], fill)

    def read(index: dims.Index) -> dims.Index:
        image, plane, down, across, tap, channel = index
        return image, plane * op.strides[0] + tap * op.dilations[0], down, across, channel

    stacks = T.remap(padded, (images, planes, *x.shape[2:4], taps, channels), read)
    flat = node(
        Conv(op.strides[1:], op.dilations[1:], op.before[1:], op.after[1:], op.groups),
        [
            T.reshape(stacks, (images * planes, *x.shape[2:4], taps * channels)),
            T.reshape(T.move_axis(weights, 0, 2), (*window, taps * channels, filters)),
            fill,
        ],
        (images * planes, *conv.shape[2:]),
        conv.dtype,
    )
    tile = Tile.fitting(target, Product(T.F32), filters)
    return T.reshape(flat, conv.shape) if choose_filters(flat, tile, _STACKING_COST) else None


def pad_thin_convolution(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """With few channels, pad the rows in memory, so that each row of a window is a single tap.

    With an unknown number, no padding can be prepared at compile time, so pad every axis.
    """
    op = conv.op
    if not isinstance(op, Conv):
        return None
    x, weights, fill = sources
    axes = range(x.rank - 2)
    if isinstance(x.shape[-1], int):
        if x.shape[-1] > _FEW_CHANNELS or op.groups > 1:
            return None
        axes = axes[-1:]
    before, after = (
        [n if a in axes else 0 for a, n in enumerate(side)] for side in (op.before, op.after)
    )
    padded = T.pad(x, [0, *before, 0], [0, *after, 0], fill)
    op = replace(
        op,
        before=tuple(0 if axis in axes else n for axis, n in enumerate(op.before)),
        after=tuple(0 if axis in axes else n for axis, n in enumerate(op.after)),
    )
    return node(op, [padded, weights, fill], conv.shape, conv.dtype)
