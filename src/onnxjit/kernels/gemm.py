"""Matrix products with an epilogue, whose rows are read in place."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.left_rows import SPARE_POINTERS
from onnxjit.kernels.panels import Slab
from onnxjit.kernels.point import Point
from onnxjit.kernels.slabs import RESIDENT_ROWS, SLAB_BYTES, Cut, MatrixKernel
from onnxjit.kernels.tile import CACHE_LINE, LOW, Ahead, Operands, Turn

_STREAMED_ROWS = 288


@dataclass(frozen=True)
class Gemm(MatrixKernel):
    """Work is counted in tiles, down one panel after another within each block of rows."""

    def tasks(self) -> Size:
        cycles = self._units * self.tap.extent * self._steps * self.tile.vectors
        # With few rows, the time goes into fetching the panels.
        cycles = cycles * max(self.tile.rows // 2, 2) + 100 * self._units
        return tasks_for(self._units, cycles, self.choice.split)

    def scratch_bytes(self) -> Size:
        slab = self._slab.steps * self.tile.step_bytes if self.right.uses_scratch else 0
        return self._pointers_offset + self._pointers_bytes + slab

    def emit(self, job: Job) -> None:
        origin = self._origin(job)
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
            top = first_tile * self.tile.rows
            block = top, k.smaller(top + count * self.tile.rows, job.size(self.epilogue.row.extent))
            with k.when(pointed_block.value.ne(batch * tiles + first_tile)):
                pointed_block.value = batch * tiles + first_tile
                self._point_at_rows(point, *block)
            self._run_panel(point, panel, block, start, stop)
            unit.value += stop - start

    def emit_rows(self, job: Job, first: k.Integer, end: k.Integer) -> None:
        """All the columns of some rows, for a product with no batch."""
        point, at_once = (
            self._origin(job).at({self.batch: 0}),
            self._most_block_tiles * self.tile.rows,
        )
        for top in k.loop(first, end, at_once):
            block = top, k.smaller(top + at_once, end)
            self._point_at_rows(point, *block)
            for panel in k.loop(job.size(self._panels)):
                self._run_panel(point, panel, block, 0, k.ceildiv(block[1] - top, self.tile.rows))

    def _point_at_rows(self, point: Point, first: k.Integer, end: k.Integer) -> None:
        table, rows = (
            point.job.scratch(k.I64, self._pointers_offset),
            (self.epilogue.row, first, end),
        )
        self.left.tabulate(point, rows, self.tap, table, self._pointers_per_tap)

    def _run_panel(
        self,
        point: Point,
        panel: k.Integer,
        block: tuple[k.Integer, k.Integer],
        start: k.Integer,
        stop: k.Integer,
    ) -> None:
        """`start` and `stop` count tiles within the block of rows."""
        job, tile, rows = point.job, self.tile, point.job.size(self.epilogue.row.extent)
        table, all_taps = job.scratch(k.I64, self._pointers_offset), job.size(self.tap.extent)
        scratch = job.scratch(k.U8, self._pointers_offset + self._pointers_bytes)
        if not self._is_resident:
            self.epilogue.prefetch_columns(point, tile, panel * tile.width)
        for slab in self._slabs(point, panel, self._slab, scratch):
            weights = self.right.fetch(point, tile, slab)
            is_first = k.as_value(slab.first_tap + slab.first_step).eq(0)
            is_last = k.as_value(slab.first_tap + slab.taps).eq(all_taps)
            is_last &= k.as_value(slab.first_step + slab.steps).eq(job.size(self._steps))
            for number in k.loop(start, stop, self._tiles_at_once):
                first_row = block[0] + number * tile.rows
                count = k.smaller(self._tiles_at_once, stop - number)
                height = k.smaller(count * tile.rows, block[1] - first_row)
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
                with k.when(is_last):
                    self.epilogue.prefetch(point, tile, first_row, height, panel * tile.width)
                if self._is_resident:
                    ahead = self._next_block(job, slab, pointers, panel)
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

    def _next_block(self, job: Job, slab: Slab, pointers: k.Pointer, panel: k.Integer) -> Ahead:
        """The rows of these tiles' successors."""
        steps, rows = self.tap.extent * self._steps, self.tile.rows
        done = panel * job.size(steps) + slab.first_tap * job.size(self._steps) + slab.first_step
        newest = pointers.pointer_at(
            (job.size(self.tap.most) - slab.first_tap) * self._pointers_per_tap, k.U8
        )
        block, prefetches = rows * self._most_block_tiles, self._panels * steps
        return self._rows_ahead(job, newest, rows, prefetches, done * self._tiles_at_once, block)

    @cached_property
    def _slab(self) -> Cut:
        return self._cut(self.choice.slab_bytes or SLAB_BYTES)

    @property
    def _is_one_slab(self) -> bool:
        return self._steps == self._slab.steps and self.tap.high < self._slab.taps

    @cached_property
    def _tiles(self) -> Size:
        return dims.ceildiv(self.epilogue.row.extent, self.tile.rows)

    @cached_property
    def _units(self) -> Size:
        return self.batch.extent * self._tiles * self._panels

    @cached_property
    def _most_block_tiles(self) -> int:
        rows = self.choice.block or (RESIDENT_ROWS if self._is_resident else _STREAMED_ROWS)
        return rows // self.tile.rows

    @cached_property
    def _tiles_at_once(self) -> int:
        """Tiles share the costs of a call and of starting the epilogue."""
        return min(RESIDENT_ROWS // self.tile.rows, self._most_block_tiles)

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
