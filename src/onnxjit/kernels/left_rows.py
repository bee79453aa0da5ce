"""The left matrix of a product, whose rows are read through a table of pointers."""

from dataclasses import dataclass
from typing import NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point, wide_vector
from onnxjit.kernels.row_lines import RowLines
from onnxjit.kernels.tile import CACHE_LINE
from onnxjit.kernels.transposed import Span

SPARE_POINTERS = 16
"""How many copies of the last row's pointer follow it, to fill up the last tile."""
_AT_ONCE = 8
_MOST_LANES = 16


class Table(NamedTuple):
    entries: k.Pointer
    tap_stride: int
    copies: k.Pointer
    """Room for `Rows.copy_bytes` for each row."""


@dataclass(frozen=True)
class Rows:
    """`start` is the first of a tap's neighbouring elements.

    Where a margin is negative the tap is padding, and is read from `padding_slot`.
    """

    start: E.Load
    run: Size = 1
    """How many rows lie evenly spaced, as the pixels of one line of an image do."""
    margins: tuple[Size, ...] = ()
    padding_slot: int = 0

    @property
    def copy_bytes(self) -> int:
        """How much scratch memory each row of a block takes."""
        return 0

    def source(self, point: Point, entry: k.Pointer) -> k.Pointer:
        """The memory that a row comes from, given a point in it and its entry in the table."""
        return entry.pointer_at(0, k.U8)

    def tabulate(self, point: Point, rows: Span, tap: Symbol, table: Table) -> None:
        """Write the address of each of these rows, for one tap after another."""
        self._write_addresses(point, rows, tap, table)
        (_, first, end), job = rows, point.job
        for each in k.loop(job.size(tap.extent)):
            last = table.entries + (each * table.tap_stride + end - first - 1)
            last[k.Lanes(1, SPARE_POINTERS)] = last[0]

    def _write_addresses(self, point: Point, rows: Span, tap: Symbol, table: Table) -> None:
        job, (row, first, end) = point.job, rows
        sizes = self.start.offset, *self.margins
        lines = RowLines(row, row.extent if _are_linear(sizes, row) else self.run)
        x, sizes = lines.x, tuple(dims.substitute(size, lines.renaming) for size in sizes)
        is_linear = _are_linear(sizes, x)
        for here, before, start, stop in lines.between(point, first, end):
            here.hoist_sizes(sizes, [tap, x])
            for each in k.loop(job.size(tap.extent)):
                places = table.entries + (each * table.tap_stride + before - first)
                at_tap = here.at({tap: each})
                at_tap.hoist_sizes(sizes, [x])
                # What spills over the end of a line is overwritten by the next.
                for left in k.loop(start, stop, _AT_ONCE):
                    lanes = k.Lanes(left, _AT_ONCE)
                    at = at_tap.along(x, lanes) if is_linear else at_tap.at({x: lanes.positions})
                    places[lanes] = self._addresses(at, *sizes)

    def _addresses(self, point: Point, offset: Size, *margins: Size) -> k.Value:
        job, offsets = point.job, point.each_lane(offset * self.start.dtype.itemsize)
        addresses = job.buffer(self.start.slot, k.U8).address + offsets
        if not margins:
            return addresses
        return k.select(
            point.holds(margins), addresses, job.buffer(self.padding_slot, k.U8).address
        )


@dataclass(frozen=True, kw_only=True)
class ComputedRows(Rows):
    """Rows of one tap that a *prologue* computes a block at a time, so that they stay in the cache.

    `start` is where the largest operand of a row lies.
    """

    element: E.Expr
    depth: Symbol

    @property
    def copy_bytes(self) -> int:
        # An odd number of lines, so that the rows of a tile do not compete for cache sets.
        return (-(-self._copied_bytes // CACHE_LINE) | 1) * CACHE_LINE

    def source(self, point: Point, entry: k.Pointer) -> k.Pointer:
        return point.address(self.start).view(k.U8)

    def _write_addresses(self, point: Point, rows: Span, tap: Symbol, table: Table) -> None:
        (row, first, end), depth = rows, self.depth
        lines = RowLines.dividing(row, _offsets(self.element))
        element = E.substitute(self.element, lines.renaming)
        for line, before, start, stop in lines.between(point.at({tap: 0}), first, end):
            line.hoist_sizes(_offsets(element), [lines.x, depth])
            for x in k.loop(start, stop):
                copy = table.copies + (before + x - first) * self.copy_bytes
                table.entries.set_pointer(before + x - first, copy)
                in_row = line.at({lines.x: x})
                in_row.hoist(element, [depth])
                self._copy_row(in_row, element, copy)

    def _copy_row(self, row: Point, element: E.Expr, copy: k.Pointer) -> None:
        for here in row.over(self.depth, wide_vector(self.depth, element)):
            lanes = k.Lanes(here.lanes.start, here.lanes.width)
            copy.view(element.dtype)[lanes] = here.value(element)

    @property
    def _copied_bytes(self) -> int:
        length = dims.round_up(dims.typical(self.depth.extent), _MOST_LANES)
        return length * self.element.dtype.itemsize


def _offsets(value: E.Expr) -> tuple[Size, ...]:
    return tuple(load.offset for load in E.loads(value))


def _are_linear(sizes: tuple[Size, ...], loop: Symbol) -> bool:
    return all(dims.stride_along(size, loop) is not None for size in sizes)


def run_of(shape: dims.Shape) -> Size:
    """The innermost axis of rows with this shape."""
    return next((size for size in reversed(shape) if size != 1), 1)
