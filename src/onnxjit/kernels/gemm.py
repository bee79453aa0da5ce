"""Matrix products with an epilogue."""

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.panels import Slab
from onnxjit.kernels.point import Point
from onnxjit.kernels.slabs import RESIDENT_ROWS, SLAB_BYTES, Cut, MatrixKernel
from onnxjit.kernels.tile import CACHE_LINE, LOW, Ahead, Operands, Turn

_STREAMED_ROWS = 288


@dataclass(frozen=True)
class Gemm(MatrixKernel):
    """Work is counted in tiles, down one panel after another within each block of rows."""

    def tasks(self) -> Size:
        words = self._steps * -(-self.tile.product.depth_per_step // 4)
        cycles = self._units * self.tap.extent * words * self.tile.vectors
        # With few rows, the time goes into fetching the panels.
        cycles = cycles * max(self.tile.rows // 2, 2) + 100 * self._units
        return tasks_for(self._units, cycles, self.choice.split)

    def emit(self, job: Job) -> None:
        origin = self._origin(job)
        tiles, panels, block_tiles = map(job.size, (self._tiles, self._panels, self._block_tiles))
        first, end = job.share(self._units)
        latest = job.latest_item(self._units)
        unit, pointed_block = k.Variable(first), k.Variable(-1)
        with k.when(k.as_value(latest) >= 0):
            batch, first_tile = self._block_of(job, latest)
            pointed_block.value = k.as_value(batch * tiles + first_tile)
        with k.forever() as leave_if:
            leave_if(unit.value >= end)
            batch, first_tile = self._block_of(job, unit.value)
            in_batch = unit.value - batch * tiles * panels
            count = k.smaller(block_tiles, tiles - first_tile)
            panel = k.quotient(in_batch - first_tile * panels, count)
            start = in_batch - first_tile * panels - panel * count
            stop = k.smaller(count, start + end - unit.value)
            point = origin.at({self.batch: batch})
            top = first_tile * self.tile.rows
            block = top, k.smaller(top + count * self.tile.rows, job.size(self._rows))
            with k.when(pointed_block.value.ne(batch * tiles + first_tile)):
                pointed_block.value = batch * tiles + first_tile
                self._tabulate(point, *block, self._table(job))
            self._run_panel(point, panel, block, start, stop)
            unit.value += stop - start

    def emit_rows(self, job: Job, first: k.Integer, end: k.Integer) -> None:
        """All the columns of some rows, for a product with no batch."""
        point, at_once = self._origin(job).at({self.batch: 0}), self._most_rows
        for top in k.loop(first, end, at_once):
            block = top, k.smaller(top + at_once, end)
            self._tabulate(point, *block, self._table(job))
            for panel in k.loop(job.size(self._panels)):
                self._run_panel(point, panel, block, 0, k.ceildiv(block[1] - top, self.tile.rows))

    def _block_of(self, job: Job, unit: k.Integer) -> tuple[k.Integer, k.Integer]:
        """Its batch and its first tile."""
        tiles, panels, block_tiles = map(job.size, (self._tiles, self._panels, self._block_tiles))
        batch = 0 if self.batch.extent == 1 else k.quotient(unit, tiles * panels)
        return batch, k.quotient(unit - batch * tiles * panels, block_tiles * panels) * block_tiles

    def _run_panel(
        self,
        point: Point,
        panel: k.Integer,
        block: tuple[k.Integer, k.Integer],
        start: k.Integer,
        stop: k.Integer,
    ) -> None:
        """`start` and `stop` count tiles within the block of rows."""
        job, tile, rows = point.job, self.tile, self._rows_sharing_weights(point.job, block)
        table, all_taps = self._table(job), job.size(self.tap.extent)
        scratch = job.scratch(k.U8, self._pointers_offset + self._pointers_bytes)
        if not self._is_resident:
            self.epilogue.prefetch_columns(point, tile, panel * tile.width)
        for slab in self._slabs(point, panel, self._slab, scratch, rows=rows):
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
                pointers = table + (slab.first_tap * self._places + number * tile.rows)
                operands = Operands(
                    height,
                    pointers,
                    sums,
                    adds=~is_first,
                    tap_stride=self._places,
                    is_low=rows <= LOW,
                    is_far=self._is_far,
                )
                with k.when(is_last):
                    self.epilogue.prefetch(point, tile, first_row, height, panel * tile.width)
                if self._is_resident:
                    here = point.at({self.epilogue.row: first_row})
                    ahead = self._next_block(here, slab, table + number * tile.rows, panel)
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

    def _rows_sharing_weights(self, job: Job, block: tuple[k.Integer, k.Integer]) -> k.Integer:
        return job.size(self._rows)

    def _next_block(self, point: Point, slab: Slab, entry: k.Pointer, panel: k.Integer) -> Ahead:
        """The rows of these tiles' successors."""
        job, steps = point.job, self.tap.extent * self._steps
        done = panel * job.size(steps) + slab.first_tap * job.size(self._steps) + slab.first_step
        each = self.tile.prefetches
        prefetches, done = self._panels * steps * each, done * self._tiles_at_once * each
        return self._rows_ahead(point, entry, self.tile.rows, prefetches, done)

    def _table(self, job: Job) -> k.Pointer:
        return job.scratch(k.I64, self._pointers_offset)

    @property
    def _working_bytes(self) -> Size:
        slab = self._slab.steps * self.tile.step_bytes if self.right.uses_scratch else 0
        return self._pointers_offset + self._pointers_bytes + slab

    @property
    def _most_rows(self) -> int:
        return self._most_block_tiles * self.tile.rows

    @cached_property
    def _slab(self) -> Cut:
        return self._cut(self.choice.slab_bytes or SLAB_BYTES)

    @property
    def _is_one_slab(self) -> bool:
        return self._steps == self._slab.steps and self.tap.high < self._slab.taps

    @cached_property
    def _tiles(self) -> Size:
        return dims.ceildiv(self._rows, self.tile.rows)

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
    def _pointers_bytes(self) -> Size:
        return dims.round_up(8 * self._places * self.tap.extent, CACHE_LINE)
