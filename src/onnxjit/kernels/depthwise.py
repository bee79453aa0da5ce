"""Convolution in which each channel, or each small group of them, has filters of its own.

A *run* of neighbouring outputs stays in registers, so that each input is loaded once for all the
taps of a row that use it. Inputs are found through a table of addresses, made once for all the
channels, in which padding points to a pixel that holds its value; so borders need no code.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.abreast import abreast, places_abreast
from onnxjit.kernels.base import Job, Kernel, tasks_for
from onnxjit.kernels.epilogue import prefetch_along
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import cut_into_panels
from onnxjit.tensor import Array
from onnxjit.tuning.cpu import Choice

_LONGEST_RUN = 8
_LONGEST_UNCUT, _LONGEST_PIECE = 7, 6
_BLOCK = 32
"""The filters of this many channels lie together."""


@dataclass(frozen=True)
class Depthwise(Kernel):
    line: Symbol
    """Runs over the images and all axes of space but the last."""
    x: Symbol
    channel: Symbol
    tap_row: Symbol
    """Runs over the filter's axes but the last."""
    taps: int
    stride: int
    dilation: int
    reach: Symbol
    """Runs along the last axis of the padded input."""
    pixel: E.Load
    """The first channel at a line, a tap row and a reach."""
    margins: tuple[Size, ...]
    padding_slot: int
    group: int
    """A power of two. Pass `n` of that many adds channel `c` to result `c ^ n`."""
    weights_slot: int
    """Float32, in which bytes times such integers sum exactly. See `pack`."""
    total: E.Given
    store: E.Store
    choice: Choice

    @staticmethod
    def pack(weights: Array) -> Array:
        """[*window, group, channels] as [blocks, passes, taps, channels]."""
        *_, group, channels = weights.shape
        each = np.arange(channels)
        passes = np.stack([weights[..., each % group, each ^ number] for number in range(group)])
        return cut_into_panels(passes.astype(k.F32).reshape(1, -1, channels), _BLOCK)

    def tasks(self) -> Size:
        return tasks_for(self.units, self.operations() // 32, self.choice.split)

    def operations(self) -> Size:
        loops = self.line, self.x, self.channel, self.tap_row
        return 2 * self.group * self.taps * dims.product(loop.extent for loop in loops)

    def scratch_bytes(self) -> Size:
        return 8 * self.tap_row.extent * self._pieces * self._table_width

    def emit(self, job: Job) -> None:
        self.emit_units(job, *job.share(self.units))

    def emit_units(self, job: Job, start: k.Integer, stop: k.Integer) -> None:
        origin = Point(job)
        origin.hoist(self.store.value, [self.line, self.x, self.channel])
        lanes = k.current_target().lanes
        fits_two = k.current_target().registers >= 2 * (self._run + self._piece + 1)
        width = 2 * lanes if fits_two and self.channel.extent % (2 * lanes) == 0 else lanes
        for unit in k.loop(start, stop):
            line = k.quotient(unit, job.size(self.runs))
            first = (unit - line * job.size(self.runs)) * self._run
            point = origin.at({self.line: line})
            self._find_inputs(point, first)
            for channels in point.over(self.channel, width):
                self._prefetch_results(channels, first + self._run)
                self._finish(channels, first, self._sum(channels))

    def _prefetch_results(self, point: Point, first: k.Integer) -> None:
        for number in range(self._run):
            pixel, loops = point.at({self.x: first + number}), (self.x, self.channel)
            prefetch_along(pixel, self.store.target, loops, point.lanes.width, to_write=True)

    def _find_inputs(self, point: Point, first: k.Integer) -> None:
        job, table = point.job, point.job.scratch(k.I64)
        padding = job.buffer(self.padding_slot, k.U8).address
        base = job.buffer(self.pixel.slot, k.U8).address
        steps = [*self._steps, *[0] * (self._table_width - len(self._steps))]
        pieces, span = self._pieces, self._piece * self.dilation
        for row in k.loop(job.size(self.tap_row.extent)):
            for piece in k.loop(pieces) if pieces > 1 else [0]:
                reach = first * self.stride + piece * span + k.vector(steps, k.I64)
                here = point.at({self.tap_row: row, self.reach: reach})
                addresses = base + here.size(self.pixel.offset) * self.pixel.dtype.itemsize
                is_inside = here.holds((*self.margins, self.reach.most - self.reach))
                entries = k.Lanes((row * pieces + piece) * len(steps), len(steps))
                table[entries] = k.select(is_inside, addresses, padding)

    def _sum(self, point: Point) -> list[k.Value]:
        totals = self._one_pass(point, 0)
        for number in range(1, self.group):
            sources = [lane ^ number for lane in range(point.lanes.width)]
            parts = self._one_pass(point, number)
            totals = [
                total + k.shuffle(part, part, sources)
                for total, part in zip(totals, parts, strict=True)
            ]
        return [total.to(self.total.dtype) for total in totals]

    def _one_pass(self, point: Point, number: int) -> list[k.Value]:
        job, lanes = point.job, point.lanes
        sums = [k.Variable(k.literal(0, k.F32, lanes.width)) for _ in range(self._run)]
        rows, within = job.size(self.tap_row.extent), lanes.start & _BLOCK - 1
        block = (lanes.start - within) * (self.group * rows * self.taps) + within
        whole, rest = divmod(self.taps, self._piece)
        for row in k.loop(rows):
            first = block + (number * rows + row) * (self.taps * _BLOCK)
            filters = job.buffer(self.weights_slot, k.F32) + first
            table = job.scratch(k.I64) + row * (self._pieces * self._table_width)
            for piece in k.loop(whole) if whole > 1 else [0]:
                self._add_piece(sums, lanes, filters, table, piece, self._piece)
            self._add_piece(sums, lanes, filters, table, whole, rest)
        return [total.value for total in sums]

    def _add_piece(
        self,
        sums: list[k.Variable],
        lanes: k.Lanes,
        filters: k.Pointer,
        table: k.Pointer,
        piece: k.Integer,
        taps: int,
    ) -> None:
        filters, table = filters + piece * (self._piece * _BLOCK), table + piece * self._table_width
        weights = [filters[k.Lanes(tap * _BLOCK, lanes.width)] for tap in range(taps)]
        for entry, step in enumerate(self._steps):
            meetings = (divmod(step - n * self.stride, self.dilation) for n in range(len(sums)))
            uses = [
                (total, weights[tap])
                for total, (tap, rest) in zip(sums, meetings, strict=True)
                if rest == 0 and 0 <= tap < taps
            ]
            if uses:
                value = table.pointer_at(entry, self.pixel.dtype)[lanes].to(k.F32)
                for total, weight in uses:
                    total.value = k.fma(value, weight, total.value)

    def _finish(self, point: Point, first: k.Integer, sums: list[k.Value]) -> None:
        point.hoist(self.store.value, [self.x])
        extent, is_whole = point.job.size(self.x.extent), self.x.extent % self._run == 0
        count = places_abreast(self.store.value, point.lanes.width)
        for start in range(0, len(sums), count):
            xs = [first + n for n in range(start, min(start + count, len(sums)))]
            points = [point.at({self.x: x if is_whole else k.smaller(x, extent - 1)}) for x in xs]
            for here, total in zip(points, sums[start:], strict=False):
                here.give(self.total, total)
            for x, here, value in zip(
                xs, points, abreast(points, self.store.value, [self.x]), strict=True
            ):
                with k.when(is_whole or x < extent):
                    here.store(self.store, value)

    @cached_property
    def _run(self) -> int:
        longest = self.choice.block or _LONGEST_RUN
        if isinstance(self.x.extent, int):
            return max(1, -(-self.x.extent // max(1, -(-self.x.extent // longest))))
        return longest

    @property
    def runs(self) -> Size:
        """In each line."""
        return dims.ceildiv(self.x.extent, self._run)

    @property
    def units(self) -> Size:
        return self.line.extent * self.runs

    @property
    def _piece(self) -> int:
        """How many taps of a row have their weights in registers at once."""
        is_short = self.taps <= _LONGEST_UNCUT
        return self.taps if is_short else -(-self.taps // -(-self.taps // _LONGEST_PIECE))

    @property
    def _pieces(self) -> int:
        return -(-self.taps // self._piece)

    @cached_property
    def _steps(self) -> list[int]:
        """How far past its first input lies each input that a run reads for one piece.

        Those a filter's length apart go to different sums, so in this order none waits for another.
        """
        outputs, taps = range(self._run), range(self._piece)
        steps = {output * self.stride + tap * self.dilation for output in outputs for tap in taps}
        return sorted(steps, key=lambda step: (step % (self._piece * self.dilation), step))

    @property
    def _table_width(self) -> int:
        return -(-len(self._steps) // 8) * 8
