"""Whether a convolution should skip the taps that fall in its padding."""

import math

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv

_LEAST_DILATION = 4
"""Nearer taps meet the padding in stretches that are shorter than a tile."""
_USUAL_SIDE, _USUAL_LENGTH = 32, 512
"""Of the images and the sequences on which such filters are used."""
_MOST_SHARE = 0.7


def share_in_the_image(conv: Tensor) -> float:
    """How many of the taps are left, once padding is skipped; 1 if that is not worth doing."""
    op, (x, weights, fill) = conv.op, conv.sources
    assert isinstance(op, Conv)
    if not weights.is_fixed or T.uniform_value(fill) != 0:
        return 1
    axes = zip(x.shape[1:], weights.shape, op.dilations, op.before, op.after, strict=False)
    usual = _USUAL_LENGTH if x.rank == 3 else _USUAL_SIDE
    share = math.prod(_share_along(usual, *axis) for axis in axes)
    return share if share <= _MOST_SHARE else 1


def _share_along(usual: int, size: Size, taps: Size, gap: int, before: Size, after: Size) -> float:
    length = size if isinstance(size, int) else max(dims.typical(size), usual)
    count, first, last = map(dims.typical, (taps, before, after))
    results = first + length + last - (count - 1) * gap
    if (gap < _LEAST_DILATION and length > 1) or results < 1:
        return 1
    starts = np.arange(count) * gap - first
    inside = np.minimum(starts + results, length) - np.maximum(starts, 0)
    return max(float(inside.clip(0).sum()), 1) / (count * results)
