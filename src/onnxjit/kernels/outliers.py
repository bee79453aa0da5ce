"""The few large elements that would keep a row from being crossed.

Trained transformers have them in many rows. They are left out of the row's copy, and their terms
are added to its sums one by one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.kernels.balance import LARGEST_TERM, STRIDE, Pieces, sum_of_lanes
from onnxjit.kernels.crossing import SIGNS, STEP
from onnxjit.kernels.tile import CACHE_LINE, Tile

_TIMES_THE_MEAN = 10
_DEPTH_PER_OUTLIER = 48
"""With more, the plain sum is as fast."""
_NEXT, _PLACE, _DEPTH, _VALUE, _ENTRY = range(5)
"""The fields of an entry, and its length."""
_FLOATS, _FIELDS = k.PointerTo(k.F32), k.PointerTo(k.I32)


class Trimmed:
    """A row without its outliers. Those that are not crossed do no harm, and stay."""

    def __init__(self, whole: Pieces) -> None:
        sizes, count = (k.Variable(k.literal(0, k.F32, STRIDE)) for _ in range(2))
        for _, x in whole.strides():
            sizes.value += k.absolute(x)
        self._whole, self._size, self.length = whole, sum_of_lanes(sizes), whole.length
        times = [_TIMES_THE_MEAN if SIGNS[n % STEP // 2] else np.inf for n in range(STRIDE)]
        self._ceilings = k.vector(times, k.F32) * (self._size / self.length)
        for _, x in whole.strides():
            count.value += k.select(self._is_outlier(x), k.literal(1, k.F32), 0)
        self._count = outliers = sum_of_lanes(count)
        self.is_worth_trying = (outliers > 0) & (outliers * _DEPTH_PER_OUTLIER <= self.length)

    def strides(self) -> Iterator[tuple[k.Integer, k.Value]]:
        for position, x in self._whole.strides():
            yield position, k.select(self._is_outlier(x), 0, x)

    def can_be_scaled(self, scale: k.Value) -> k.Value:
        return self._size * scale < LARGEST_TERM

    def outliers(self) -> Iterator[tuple[k.Value, k.Value]]:
        """Emit a loop over their positions and values."""
        left = k.Variable(self._count)  # in case the caller changes its input during the run
        for position, x in self._whole.strides():
            lanes = k.Variable(k.lane_bits(self._is_outlier(x)))
            with k.forever() as leave_if:
                leave_if(lanes.value.eq(0) | left.value.eq(0))
                lane = k.lowest_bit(lanes.value)
                yield position + lane, x[lane]
                lanes.value &= lanes.value - 1
                left.value -= 1

    def _is_outlier(self, x: k.Value) -> k.Value:
        return k.absolute(x) > self._ceilings


@dataclass(frozen=True)
class Outliers:
    """Those of a block of rows, in a linked list for each slab. A link of 0 ends one."""

    memory: k.Pointer
    """Of int32: how many fields are in use, each slab's first link, and then the entries."""
    slab_depth: k.Integer

    @staticmethod
    def bytes_for(rows: int, length: int, slab_depth: int) -> int:
        entries = rows * (length // _DEPTH_PER_OUTLIER)
        return dims.round_up(4 * (1 + -(-length // slab_depth) + _ENTRY * entries), CACHE_LINE)

    def clear(self, length: k.Integer) -> None:
        slabs = k.ceildiv(length, self.slab_depth)
        self.memory[0] = k.as_value(1 + slabs).to(k.I32)
        for slab in k.loop(slabs):
            self.memory[1 + slab] = 0

    def keep(self, row: Trimmed, scale: k.Value, place: k.Value) -> None:
        for position, value in row.outliers():
            link, first = self.memory[0], self._first_link(position)
            entry = self.memory + link.to(k.I64)
            entry[_NEXT], entry[_PLACE] = first[0], place.to(k.I32)
            entry[_DEPTH] = (position % self.slab_depth).to(k.I32)
            entry.view(k.F32)[_VALUE] = value * scale
            first[0], self.memory[0] = link, link + _ENTRY

    def add_terms(self, tile: Tile, depth: k.Integer, slab: k.Pointer, sums: k.Pointer) -> None:
        """Of the slab that starts at this depth."""
        link = self._first_link(depth)[0].to(k.I64)
        with k.when(link.ne(0)):
            k.call(_adder(tile), self.memory, link, slab, sums)

    def _first_link(self, depth: k.Integer) -> k.Pointer:
        return self.memory + (1 + k.quotient(depth, self.slab_depth))


@cache
def _adder(tile: Tile) -> k.Routine:
    def body(memory: k.Pointer, first: k.Value, slab: k.Pointer, sums: k.Pointer) -> None:
        link = k.Variable(first)
        with k.forever() as leave_if:
            entry = memory + link.value
            row, weights = (
                k.Lanes(entry[field].to(k.I64) * tile.width, tile.width)
                for field in (_PLACE, _DEPTH)
            )
            sums[row] = k.fma(entry.view(k.F32)[_VALUE], slab[weights], sums[row])
            link.value = entry[_NEXT].to(k.I64)
            leave_if(link.value.eq(0))

    return k.define("outliers", tile.target, [_FIELDS, k.I64, _FLOATS, _FLOATS], body)
