"""Whether a convolution gains from minimal filtering, and with which filters."""

import itertools
import math

import numpy as np

from onnxjit import dims
from onnxjit.kernels.byte_pairs import CYCLES_FOR_WORDS
from onnxjit.kernels.minimal_filter import IntegerFilter, MinimalFilter
from onnxjit.kernels.tile import Tile
from onnxjit.tensor import F32, I16, Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.traversal import evaluate_fixed

_MOST_ERROR_GROWTH = 11
"""That of the textbook F(4×4, 3×3), which other runtimes use by default."""
_FEWEST_CHANNELS = 12
_WEIGHT_BYTES_PER_CYCLE = 6
_CYCLES_PER_TRANSFORMED_VECTOR = 2.5
_CYCLES_PER_TILE = 40
_CYCLES_PER_POINT = 12
_WORD_COST = CYCLES_FOR_WORDS / 2
"""Of multiplying int16, over float32."""


type Filters = tuple[MinimalFilter, MinimalFilter]
"""Down and across."""


def usable_filters(conv: Tensor) -> list[Filters]:
    """Those that can compute this convolution, accurately enough."""
    op, (x, weights, _) = conv.op, conv.sources
    assert isinstance(op, Conv)
    if not (weights.is_fixed and x.dtype in (F32, I16) and x.rank <= 4 and max(op.strides) == 1):
        return []
    *window, channels, filters = map(dims.typical, weights.shape)
    if channels < _FEWEST_CHANNELS or math.prod(window) == 1:
        return []
    kind = MinimalFilter if x.dtype == F32 else IntegerFilter
    pairs = itertools.product(*map(kind.all_for, (1, *window)[-2:]))
    if x.dtype == I16:
        sizes = np.abs(evaluate_fixed(weights)).reshape(-1, filters)
        largest, largest_sum = int(sizes.max()), int(sizes.sum(0, np.int64).max())
        return [(a, b) for a, b in pairs if _cannot_overflow((a, b), largest, largest_sum)]
    return [(a, b) for a, b in pairs if a.error_growth * b.error_growth <= _MOST_ERROR_GROWTH]


def _cannot_overflow(pair: Filters, largest_weight: int, largest_column_sum: int) -> bool:
    """The inputs are differences of bytes, whose transforms always fit in 16 bits."""
    scale, most_sum = pair[0].scale * pair[1].scale, 255 * largest_column_sum
    growth = math.prod(np.abs(f.weight_matrix).sum(1).max() for f in pair)
    return growth * largest_weight < 1 << 15 and most_sum * (scale & -scale) < 1 << 31


def choose_filters(conv: Tensor, tile: Tile, rival_speed: float = 1) -> Filters | None:
    """The best filters, if they beat the direct kernel running at `rival_speed`."""
    op, usable = conv.op, usable_filters(conv)
    assert isinstance(op, Conv)
    if not usable:
        return None
    *window, channels, filters = map(dims.typical, conv.sources[1].shape)
    images = conv.shape[0] if isinstance(conv.shape[0], int) else 1
    sizes, dilations = (1, *map(dims.typical, conv.shape[1:-1]))[-2:], (1, *op.dilations)[-2:]
    columns = -(-filters // (op.groups * tile.width)) * tile.width
    size = tile.product.dtype.itemsize

    def product_cycles(rows: int, depth: int) -> float:
        arithmetic = rows * depth * columns / (2 * tile.lanes) * (1 if size == 4 else _WORD_COST)
        fetching = size * depth * columns / _WEIGHT_BYTES_PER_CYCLE
        return max(arithmetic, fetching) + min(arithmetic, fetching) / 4

    def cycles(pair: Filters) -> float:
        axes = zip(sizes, pair, dilations, strict=True)
        patches = images * math.prod(-(-n // (f.outputs * gap)) * gap for n, f, gap in axes)
        points, passes = math.prod(f.points for f in pair), sum(f.points > 1 for f in pair)
        transforms = (
            _CYCLES_PER_TRANSFORMED_VECTOR
            * (0.5 + passes / 2)
            * (channels * size / 4 + columns)
            / tile.lanes
        )
        calls = _CYCLES_PER_TILE * columns / (tile.width * tile.rows)
        return product_cycles(patches, points * channels) + patches * points * (
            transforms + calls + _CYCLES_PER_POINT
        )

    best = min(usable, key=cycles)
    direct = product_cycles(images * math.prod(sizes), math.prod(window) * channels)
    return best if cycles(best) < 0.9 * direct / rival_speed else None
