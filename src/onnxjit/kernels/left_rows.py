"""The left matrix of a product, whose rows are read in place through a table of pointers."""

from __future__ import annotations

from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point
from onnxjit.kernels.transposed import Span

SPARE_POINTERS = 16
"""How many copies of the last row's pointer follow it, to fill up the last tile."""
_AT_ONCE = 8


@dataclass(frozen=True)
class Rows:
    """`start` is the first of a tap's neighbouring elements.

    Where a margin is negative the tap is padding, and is read from `padding_slot`.
    """

    start: E.Load
    run: Size
    """How many rows lie evenly spaced, as the pixels of one line of an image do."""
    margins: tuple[Size, ...] = ()
    padding_slot: int = 0

    def tabulate(
        self, point: Point, rows: Span, tap: Symbol, table: k.Pointer, tap_stride: int
    ) -> None:
        """Write the address of each of these rows, for one tap after another."""
        job, (row, first, end) = point.job, rows
        sizes = self.start.offset, *self.margins
        run = row.extent if _are_linear(sizes, row) else self.run
        line, x = dims.counter("#line", row.extent), dims.counter("#x", run)
        sizes = tuple(
            dims.substitute(size, {row: x if run == row.extent else line * run + x})
            for size in sizes
        )
        length, is_linear = job.size(run), _are_linear(sizes, x)
        for number in k.loop(k.quotient(first, length), k.ceildiv(end, length)):
            here, before = point.at({line: number}), number * length
            here.hoist_sizes(sizes, [tap, x])
            for each in k.loop(job.size(tap.extent)):
                places, at_tap = table + (each * tap_stride + before - first), here.at({tap: each})
                at_tap.hoist_sizes(sizes, [x])
                # What spills over the end of a line is overwritten by the next.
                for left in k.loop(
                    k.larger(first - before, 0), k.smaller(end - before, length), _AT_ONCE
                ):
                    lanes = k.Lanes(left, _AT_ONCE)
                    at = at_tap.along(x, lanes) if is_linear else at_tap.at({x: lanes.positions})
                    places[lanes] = self._addresses(at, *sizes)
        for each in k.loop(job.size(tap.extent)):
            last = table + (each * tap_stride + end - first - 1)
            last[k.Lanes(1, SPARE_POINTERS)] = last[0]

    def _addresses(self, point: Point, offset: Size, *margins: Size) -> k.Value:
        job, offsets = point.job, point.each_lane(offset * self.start.dtype.itemsize)
        addresses = job.buffer(self.start.slot, k.U8).address + offsets
        if not margins:
            return addresses
        return k.select(
            point.holds(margins), addresses, job.buffer(self.padding_slot, k.U8).address
        )


def _are_linear(sizes: tuple[Size, ...], loop: Symbol) -> bool:
    return all(dims.stride_along(size, loop) is not None for size in sizes)


def run_of(shape: dims.Shape) -> Size:
    """The innermost axis of rows with this shape."""
    return next((size for size in reversed(shape) if size != 1), 1)
