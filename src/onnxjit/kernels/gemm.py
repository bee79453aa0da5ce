"""Matrix products with an epilogue. A convolution is one whose rows come in several *taps*."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Job, Kernel, tasks_for
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.kernels.left_rows import SPARE_POINTERS, Rows
from onnxjit.kernels.panels import Panels, Slab
from onnxjit.kernels.point import Point
from onnxjit.kernels.strides import typical_stride
from onnxjit.kernels.tile import CACHE_LINE, LOW, Ahead, Operands, Tile, Turn
from onnxjit.tuning.cpu import Choice

_SLAB_BYTES = 128 << 10
"""How much of a panel is used on all the rows of a block before going deeper."""
_RESIDENT_BYTES = 320 << 10
"""Weights up to this size stay in the L2 cache while rows stream past them."""
_STREAMED_ROWS, _RESIDENT_ROWS = 288, 24


@dataclass(frozen=True)
class Gemm(Kernel):
    """Work is counted in tiles, down one panel after another within each block of rows."""

    tile: Tile
    batch: Symbol
    tap: Symbol
    depth: Symbol
    """Runs along one tap."""
    left: Rows
    right: Panels
    epilogue: Epilogue
    choice: Choice

    @property
    def store(self) -> E.Store:
        return self.epilogue.store

    def tasks(self) -> Size:
        cycles = self._units * self.tap.extent * self._steps * self.tile.vectors
        # With few rows, the time goes into fetching the panels.
        return tasks_for(
            self._units, cycles * max(self.tile.rows // 2, 2) + 100 * self._units, self.choice.split
        )

    def scratch_bytes(self) -> Size:
        slab = self._slab_steps * self.tile.step_bytes if self.right.uses_scratch else 0
        return self._pointers_offset + self._pointers_bytes + slab

    def operations(self) -> Size:
        loops = self.batch, self.epilogue.row, self.tap, self.depth, self.epilogue.column
        return 2 * dims.product(loop.extent for loop in loops)

    def emit(self, job: Job) -> None:
        origin = Point(job)
        origin.hoist(
            self.epilogue.store.value, [self.batch, self.epilogue.row, self.epilogue.column]
        )
        tiles, panels, block_tiles = map(job.size, (self._tiles, self._panels, self._block_tiles))
        first, end = job.share(self._units)
        unit, pointed_block = k.Variable(first), k.Variable(-1)
        with k.forever() as leave_if:
            leave_if(unit.value >= end)
            batch = 0 if self.batch.extent == 1 else k.quotient(unit.value, tiles * panels)
            in_batch = unit.value - batch * tiles * panels
            first_tile = k.quotient(in_batch, block_tiles * panels) * block_tiles
            count = k.smaller(block_tiles, tiles - first_tile)
            panel = k.quotient(in_batch - first_tile * panels, count)
            start = in_batch - first_tile * panels - panel * count
            stop = k.smaller(count, start + end - unit.value)
            point = origin.at({self.batch: batch})
            with k.when(pointed_block.value.ne(batch * tiles + first_tile)):
                pointed_block.value = batch * tiles + first_tile
                self._point_at_rows(point, first_tile, count)
            self._run_panel(point, panel, first_tile, start, stop)
            unit.value += stop - start

    def _point_at_rows(self, point: Point, first_tile: k.Integer, count: k.Integer) -> None:
        job, row, first = point.job, self.epilogue.row, first_tile * self.tile.rows
        end = k.smaller(first + count * self.tile.rows, job.size(row.extent))
        table = job.scratch(k.I64, self._pointers_offset)
        self.left.tabulate(point, (row, first, end), self.tap, table, self._pointers_per_tap)

    def _run_panel(
        self,
        point: Point,
        panel: k.Integer,
        first_tile: k.Integer,
        start: k.Integer,
        stop: k.Integer,
    ) -> None:
        job, tile, rows = point.job, self.tile, point.job.size(self.epilogue.row.extent)
        table, all_taps = job.scratch(k.I64, self._pointers_offset), job.size(self.tap.extent)
        for slab in self._slabs(point, panel):
            weights = self.right.fetch(point, tile, slab)
            is_first = k.as_value(slab.first_tap + slab.first_step).eq(0)
            is_last = k.as_value(slab.first_tap + slab.taps).eq(all_taps)
            is_last &= k.as_value(slab.first_step + slab.steps).eq(job.size(self._steps))
            for number in k.loop(start, stop, self._tiles_at_once):
                first_row = (first_tile + number) * tile.rows
                count = k.smaller(self._tiles_at_once, stop - number)
                height = k.smaller(count * tile.rows, rows - first_row)
                sums = job.scratch(tile.product.total)
                if not self._is_one_slab:
                    sums += number * tile.rows * tile.width
                pointers = table + (slab.first_tap * self._pointers_per_tap + number * tile.rows)
                operands = Operands(
                    height,
                    pointers,
                    sums,
                    adds=~is_first,
                    tap_stride=self._pointers_per_tap,
                    is_low=rows <= LOW,
                )
                if self._is_resident:
                    with k.when(is_last):
                        self.epilogue.prefetch(point, tile, first_row, height, panel * tile.width)
                    ahead = self._rows_ahead(job, slab, pointers, panel)
                    tile.multiply(
                        operands,
                        weights,
                        slab.steps,
                        taps=slab.taps,
                        first_step=slab.first_step,
                        ahead=ahead,
                    )
                else:
                    self.right.multiply(
                        tile, operands, slab, weights, Turn(number - start, stop - start)
                    )
                with k.when(is_last):
                    whole = operands._replace(rows=table + number * tile.rows)
                    self.right.complete(
                        point, tile, whole, point.size(self.batch * self._panels) + panel
                    )
                    self.epilogue.emit(point, sums, tile, first_row, height, panel * tile.width)

    def _rows_ahead(self, job: Job, slab: Slab, pointers: k.Pointer, panel: k.Integer) -> Ahead:
        """Between them, the panels fetch the rows of these tiles' successors in the next block."""
        steps, tile_bytes = self.tap.extent * self._steps, self._row_bytes * self.tile.rows
        share = job.size(dims.minimum(dims.ceildiv(tile_bytes, self._panels * steps), CACHE_LINE))
        done = panel * job.size(steps) + slab.first_tap * job.size(self._steps) + slab.first_step
        newest = pointers.pointer_at(
            (job.size(self.tap.most) - slab.first_tap) * self._pointers_per_tap, k.U8
        )
        skipped = tile_bytes * self._most_block_tiles + done * (share * self._tiles_at_once)
        return Ahead(newest + skipped, share)

    def _slabs(self, point: Point, panel: k.Integer) -> Iterator[Slab]:
        job, column, width = point.job, self.epilogue.column, self.tile.width
        taps, steps = job.size(self.tap.extent), job.size(self._steps)
        steps_before = (point.size(self.batch * self._panels) + panel) * taps * steps
        for first_tap in k.loop(0, taps, self._slab_taps):
            for first_step in k.loop(0, k.larger(steps, 1), self._slab_steps):
                yield Slab(
                    position=steps_before + first_tap * steps + first_step,
                    first_tap=first_tap,
                    taps=k.smaller(self._slab_taps, taps - first_tap),
                    first_step=first_step,
                    steps=k.smaller(self._slab_steps, steps - first_step),
                    columns=(
                        column,
                        panel * width,
                        k.smaller((panel + 1) * width, job.size(column.extent)),
                    ),
                    rows=job.size(self.epilogue.row.extent),
                    scratch=job.scratch(k.U8, self._pointers_offset + self._pointers_bytes),
                )

    @cached_property
    def _steps(self) -> Size:
        return self.depth.extent // self.tile.product.depth_per_step

    @property
    def _slab_bytes(self) -> int:
        return self.choice.slab_bytes or _SLAB_BYTES

    @cached_property
    def _slab_steps(self) -> int:
        unit = self.right.steps_at_once
        most = max(self._slab_bytes // self.tile.step_bytes // unit, 1) * unit
        if not isinstance(self._steps, int):
            return most
        slabs = -(-self._steps // most)
        return self._steps if slabs == 1 else -(-self._steps // (unit * slabs)) * unit

    @cached_property
    def _slab_taps(self) -> int:
        if self.right.uses_scratch:
            return 1
        return max(1, self._slab_bytes // (self.tile.step_bytes * dims.typical(self._steps)))

    @property
    def _is_one_slab(self) -> bool:
        return self._steps == self._slab_steps and self.tap.high < self._slab_taps

    @cached_property
    def _tiles(self) -> Size:
        return dims.ceildiv(self.epilogue.row.extent, self.tile.rows)

    @cached_property
    def _panels(self) -> Size:
        return dims.ceildiv(self.epilogue.column.extent, self.tile.width)

    @cached_property
    def _units(self) -> Size:
        return self.batch.extent * self._tiles * self._panels

    @cached_property
    def _is_resident(self) -> bool:
        size = self._panels * self.tap.extent * self._steps * self.tile.step_bytes
        fits = (
            self.choice.block <= _RESIDENT_ROWS
            if self.choice.block
            else dims.typical(size) <= _RESIDENT_BYTES
        )
        return fits and not self.right.uses_scratch

    @cached_property
    def _row_bytes(self) -> int:
        """About how far apart neighbouring rows of the left matrix lie."""
        start = self.left.start
        return round(typical_stride(start.offset, self.epilogue.row) * start.dtype.itemsize)

    @cached_property
    def _most_block_tiles(self) -> int:
        rows = self.choice.block or (_RESIDENT_ROWS if self._is_resident else _STREAMED_ROWS)
        return rows // self.tile.rows

    @cached_property
    def _tiles_at_once(self) -> int:
        """Tiles share the costs of a call and of starting the epilogue."""
        return min(_RESIDENT_ROWS // self.tile.rows, self._most_block_tiles)

    @cached_property
    def _block_tiles(self) -> Size:
        return dims.ceildiv(self._tiles, dims.ceildiv(self._tiles, self._most_block_tiles))

    @property
    def _pointers_offset(self) -> int:
        tiles = self._tiles_at_once if self._is_one_slab else self._most_block_tiles
        return tiles * self.tile.rows * self.tile.vectors * self.tile.target.vector_bytes

    @property
    def _pointers_per_tap(self) -> int:
        return self._most_block_tiles * self.tile.rows + SPARE_POINTERS

    @property
    def _pointers_bytes(self) -> Size:
        return dims.round_up(8 * self._pointers_per_tap * self.tap.extent, CACHE_LINE)
