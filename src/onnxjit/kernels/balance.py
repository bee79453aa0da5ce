"""Scaling the two sides of a crossed product to one size, by powers of two.

Surplus terms round like any others, so they must be no larger than the terms that are wanted.
Columns and rows that are too uneven for that are refused, and get the plain sum.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from onnxjit import jit as k
from onnxjit.kernels.crossing import SIGNS, STEP
from onnxjit.tensor import Array

STRIDE = 2 * STEP
"""How many elements of a row are taken at a time. Only a row's last stride may be a half."""

_LEAST_SIZE, _MOST_SIZE = 2.0**-16, 2.0**16
_HOLE, _MOST_HOLES = 2.0**-9, 1 / 32
"""A weight this much smaller than is usual at its depth is a hole. A row's large elements must not
all meet a column's holes, so a column may have only this share of them, and a row needs more."""
_FAINT, _FAINT_BY_CHANCE = 1 / 16, 0.04
"""Such weights are holes too, as far as there are more than in a normal distribution."""
_MOST_SURPLUS = 64
"""The squares of a column's surplus terms, over those of a usual column."""

_MOST_SCALE = 2.0**24
"""Times the weights' size. Below it, whatever underflows while a row is measured is negligible."""
LARGEST_TERM = 2.0**40
_FULL_SQUARE = 2
"""A term counts for no more than this, so that a few large ones cannot vouch for a row."""
_LEAST_SHARE, _LEAST_WORTH = 1 / 16 + _FULL_SQUARE * _MOST_HOLES, 20

_SURPLUS, _SCALE_LIMIT, _USUAL_WEIGHTS = 0, 1, STRIDE
"""The fields of a gauge."""


class Balanced(NamedTuple):
    weights: Array
    factors: Array
    """What each column of the product must be multiplied by."""
    surpluses: Array
    is_uneven: Array
    """Whether each column must get the plain sum."""
    gauge: Array
    """What `balance_row` must know of the weights."""


class Scaling(NamedTuple):
    is_sound: k.Value
    """Whether crossing will be about as accurate as the plain sum."""
    scale: k.Value
    surplus: k.Value
    """Of the scaled row."""


class Row(Protocol):
    @property
    def length(self) -> k.Value:
        """As a float."""

    def strides(self) -> Iterator[tuple[k.Integer, k.Value]]:
        """Emit a loop over each stride's position in the row, and its elements."""


class Pieces(NamedTuple):
    """A row that comes in taps."""

    pointers: k.Pointer
    stride: k.Integer
    taps: k.Integer
    depth: k.Integer

    @property
    def length(self) -> k.Value:
        return k.as_value(self.taps * self.depth).to(k.F32)

    def strides(self) -> Iterator[tuple[k.Integer, k.Value]]:
        for tap in k.loop(self.taps):
            piece = self.pointers.pointer_at(tap * self.stride, k.F32)
            for lanes in k.vectors(0, self.depth, STRIDE):
                yield tap * self.depth + lanes.start, piece[lanes]


def balance_weights(weights: Array) -> Balanced | None:
    """Nothing for weights [depth, columns] that are not finite, or of an unusual size."""
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.einsum("dc,dc->c", weights, weights, dtype=np.float64) / len(weights))
    size, is_live = sizes.max(), sizes > 0
    if not _LEAST_SIZE <= size <= _MOST_SIZE:
        return None
    centre = np.median(sizes[is_live])
    size = centre * 2 ** np.rint(np.log2(size / centre))
    exponents = np.rint(np.log2(np.where(is_live, sizes / size, 1))).clip(-120, 0)
    factors = np.exp2(exponents).astype(np.float32)
    weights = weights / factors
    magnitudes = np.abs(weights)
    usual = magnitudes.sum(1) / np.float32(is_live.sum())
    terms = weights[::4] * weights[1::4]
    squares = np.einsum("dc,dc->c", terms, terms)
    surplus = np.median(squares[is_live])
    if not surplus:
        return None
    is_holed = _holes(magnitudes, usual) > _MOST_HOLES * len(weights)
    is_uneven = is_live & (is_holed | (squares > _MOST_SURPLUS * surplus))
    surpluses = terms[::2].sum(0, dtype=np.float64) - terms[1::2].sum(0, dtype=np.float64)
    gauge = np.zeros(_USUAL_WEIGHTS + len(weights) + STEP, np.float32)
    gauge[_SURPLUS], gauge[_SCALE_LIMIT] = surplus, _MOST_SCALE * 2 ** np.rint(np.log2(size))
    gauge[_USUAL_WEIGHTS:-STEP] = usual / np.sqrt(surplus / len(terms))
    return Balanced(weights, factors * is_live, surpluses.astype(np.float32), is_uneven, gauge)


def _holes(magnitudes: Array, usual: Array) -> Array:
    holes, faint = (
        (magnitudes < size * usual[:, None]).sum(0, np.int32) for size in (_HOLE, _FAINT)
    )
    by_chance = _FAINT_BY_CHANCE * len(magnitudes)
    return np.asarray(np.maximum(holes, faint - by_chance - 4 * np.sqrt(by_chance)))


def balance_row(row: Row, gauge: k.Pointer, keep: Callable[[k.Value], None]) -> Scaling:
    """Scale a row so that its surplus is like a column's, and `keep` one stride after another."""
    crossed = [0, 1, 8, 9, 4, 5, 12, 13]  # in the order of a single instruction
    surplus, squares = (k.Variable(k.literal(0, k.F32, STEP)) for _ in range(2))
    for _, x in row.strides():
        pairs = k.shuffle(x, x, crossed)
        terms = pairs * k.shuffle(pairs, pairs, [lane ^ 1 for lane in range(STEP)])  # each twice
        surplus.value += terms
        squares.value = k.fma(terms, terms, squares.value)
    surplus.value *= k.vector([SIGNS[lane % STEP // 2] / 2 for lane in crossed], k.F32)
    worth, peak = (k.Variable(k.literal(0, k.F32, STRIDE)) for _ in range(2))
    scale = k.at_most(_fourth_root(2 * gauge[_SURPLUS], sum_of_lanes(squares)), gauge[_SCALE_LIMIT])
    for position, x in row.strides():
        keep(copy := x * scale)
        # A term of 1 is as large as a surplus.
        term = copy * gauge[k.Lanes(_USUAL_WEIGHTS + position, STRIDE)]
        square = term * term
        worth.value += k.at_most(square, _FULL_SQUARE)
        peak.value = k.at_least(square, peak.value)
    least = k.at_least(row.length * _LEAST_SHARE, _LEAST_WORTH)
    is_finite = (sum_of_lanes(squares) < np.inf) & ~k.any_lane(peak.value > LARGEST_TERM**2)
    return Scaling(
        is_finite & (sum_of_lanes(worth) >= least), scale, sum_of_lanes(surplus) * scale * scale
    )


def sum_of_lanes(x: k.Variable) -> k.Value:
    return k.reduce_lanes(x.value, lambda a, b: a + b)


def _fourth_root(top: k.Value, bottom: k.Value) -> k.Value:
    """The power of two that is nearest to the fourth root of a ratio."""
    exponent = (top.view(k.I32) - bottom.view(k.I32) + (2 << 23)) >> 25
    return (exponent + 127 << 23).view(k.F32)
