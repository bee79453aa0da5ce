"""A matrix product whose rows are copied, scaled and crossed; see `crossing`."""

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.balance import STRIDE
from onnxjit.kernels.base import THREADS, Job, tasks_for
from onnxjit.kernels.crossed_rows import CrossedRows
from onnxjit.kernels.crossing import STEP, Crossed
from onnxjit.kernels.outliers import Outliers
from onnxjit.kernels.point import Point
from onnxjit.kernels.slabs import RESIDENT_ROWS, SLAB_BYTES, Cut, MatrixKernel
from onnxjit.kernels.tile import CACHE_LINE, LOW, Ahead, Operands, Tile, Turn

_LEAST_ROWS, _LEAST_RAGGED_ROWS = 15, 32
_NEAR_SLAB_BYTES = 16 << 10
"""A tile of 16 registers is so busy loading that its weights must be in the L1 cache."""
_BLOCK_BYTES = 1 << 20
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 144
_LEAST_SPLIT_ROWS = 16
_COLUMNS_PER_THREAD = 192
"""Each thread copies its rows, so it should have this much use for them."""


def are_enough(rows: Size, tile: Tile) -> Size:
    """Very few rows wait for their weights, and a few lose more in a last tile that is low."""
    is_full = dims.at_most(dims.round_up(rows, tile.rows) - rows, 1)
    return dims.at_most(dims.choose(is_full, _LEAST_ROWS, _LEAST_RAGGED_ROWS), rows)


@dataclass(frozen=True)
class CrossedGemm(MatrixKernel):
    """Work is counted in panels, across one block of rows after another."""

    columns_slot: int
    """For each panel: its columns' surpluses, their factors, and whether it gets the plain sum."""
    gauge_slot: int

    def tasks(self) -> Size:
        weights = self._panels * self._length * self.tile.vectors
        cycles = weights * dims.maximum(self._rows, 6) // 2
        return tasks_for(self._blocks * self._panels, cycles, self.choice.split)

    def emit(self, job: Job) -> None:
        point = self._origin(job).at({self.batch: 0})
        for block, panel, is_new in job.share_of_groups(self._blocks, self._panels):
            start, stop = self._first_row(job, block), self._first_row(job, block + 1)
            with k.when(is_new):
                self._sort(point, start, stop)
            self._run_panel(point, panel, start, stop - start)

    def _first_row(self, job: Job, block: k.Integer) -> k.Integer:
        rows, at_once = job.size(self._rows), self._crossed.rows
        tiles = k.quotient(k.ceildiv(rows, at_once) * block, job.size(self._blocks))
        return k.smaller(tiles * at_once, rows)

    def _sorting(self, job: Job, crosses: k.Value | bool) -> CrossedRows:
        """The block's rows as a plain panel takes them, or as any other does."""
        offset = k.select(crosses, self._sorting_bytes, 0) + job.size(self._rows_offset)
        memory = (job.scratch(k.U8) + offset).view(k.F32)
        outliers = Outliers(job.scratch(k.I32, self._outliers_offset), self._slab_depth)
        return CrossedRows(
            self._crossed, self._places, self._taps, self._slab_depth, memory, outliers
        )

    def _sort(self, point: Point, start: k.Integer, stop: k.Integer) -> None:
        job = point.job
        plain, mixed = self._sorting(job, False), self._sorting(job, True)
        self._tabulate(point, start, stop, plain.table)
        k.copy_bytes(mixed.table, plain.table, 8 * self._places * self._taps)
        gauge, depth = job.buffer(self.gauge_slot, k.F32), job.size(self.depth.extent)
        are_unpacked = dims.at_most(self.right.most_direct_rows + 1, self._rows)
        are_many = k.as_value(job.size(are_unpacked * are_enough(self._rows, self._crossed))).ne(0)
        plain.sort(stop - start, depth, gauge, may_cross=False)
        mixed.sort(stop - start, depth, gauge, may_cross=are_many)

    def _run_panel(
        self, point: Point, panel: k.Integer, start: k.Integer, count: k.Integer
    ) -> None:
        job, tile = point.job, self.tile
        restored, sums = job.scratch(k.F32), job.scratch(k.F32, 4 * RESIDENT_ROWS * tile.width)
        columns = job.buffer(self.columns_slot, k.F32) + 3 * panel * tile.width
        for line in range(3 * tile.width, 6 * tile.width, CACHE_LINE // 4):
            (columns + line).prefetch()
        rows = self._sorting(job, columns[2 * tile.width].eq(0))
        crossed = rows.count
        self.epilogue.prefetch_columns(point, tile, panel * tile.width)
        with k.when(job.size(THREADS) > 1):  # another core may hold those lines
            self.epilogue.prefetch(point, tile, start, count, panel * tile.width)
        with k.when(crossed > 0):
            self._cross(point.at({self.epilogue.row: start}), rows, panel, count, sums)
        with k.when(crossed < count):
            self._multiply(point, rows, panel, count - crossed, sums + self._places * tile.width)
        for top in k.loop(0, count, RESIDENT_ROWS):
            height = k.smaller(RESIDENT_ROWS, count - top)
            rows.restore(sums, top, height, columns, restored)
            self.epilogue.emit(point, restored, tile, start + top, height, panel * tile.width)

    def _cross(
        self, point: Point, rows: CrossedRows, panel: k.Integer, count: k.Integer, sums: k.Pointer
    ) -> None:
        job, tile = point.job, self._crossed
        tiles, each = k.ceildiv(rows.count, tile.rows), STEP // tile.prefetches
        cut, as_one_tap = Cut(1, self._slab_depth), (1, self._length)
        for slab in self._slabs(point, panel, cut, self._slab_scratch(job), as_one_tap):
            fetched = self.right.fetch(point, self.tile, slab)
            weights, stored = self.right.as_floats(self.tile, slab, fetched)
            if self._is_resident:
                ahead = self._next_block(point, k.quotient(slab.position, each) * tiles)
            else:
                prefetches = k.quotient(slab.steps, each)
                ahead = Turn(0, tiles).fetch_after(fetched, prefetches, stored * each)
            operands = rows.operands(count, slab.first_step, sums)
            tile.multiply(operands, weights, k.quotient(slab.steps, STEP), ahead=ahead)
            rows.outliers.add_terms(tile, slab.first_step, weights, sums)

    def _multiply(
        self, point: Point, rows: CrossedRows, panel: k.Integer, count: k.Integer, sums: k.Pointer
    ) -> None:
        job, turn = point.job, Turn(0, k.ceildiv(count, self.tile.rows))
        for slab in self._slabs(point, panel, self._plain_cut, self._slab_scratch(job)):
            operands = Operands(
                count,
                rows.table + slab.first_tap * self._places,
                sums,
                adds=k.as_value(slab.first_tap + slab.first_step).ne(0),
                tap_stride=self._places,
                is_low=slab.rows <= LOW,
                is_far=self._is_far,
            )
            fetched = self.right.fetch(point, self.tile, slab)
            self.right.multiply(self.tile, operands, slab, fetched, turn)

    def _slab_scratch(self, job: Job) -> k.Pointer:
        return job.scratch(k.U8, self._slab_offset)

    def _next_block(self, point: Point, done: k.Integer) -> Ahead:
        tile = self._crossed
        prefetches = self._panels * self._length // STEP * tile.prefetches
        table = self._sorting(point.job, False).table
        return self._rows_ahead(point, table, tile.rows, prefetches, done)

    @cached_property
    def _crossed(self) -> Tile:
        return Tile(self.tile.target, Crossed(k.F32), self.tile.vectors)

    @property
    def _taps(self) -> int:
        return dims.typical(self.tap.extent)

    @property
    def _length(self) -> int:
        return dims.typical(self.tap.extent * self.depth.extent)

    @cached_property
    def _slab_depth(self) -> int:
        usual = _NEAR_SLAB_BYTES if self.tile.target.registers == 16 else SLAB_BYTES
        steps = self._slab_steps(self.choice.slab_bytes or usual, self._length)
        return dims.round_up(steps, STRIDE)

    @cached_property
    def _plain_cut(self) -> Cut:
        return self._cut(max(self.choice.slab_bytes, SLAB_BYTES))

    @cached_property
    def _most_rows(self) -> int:
        fitting = _BLOCK_BYTES // (4 * self._length)
        streamed = min(max(fitting, _LEAST_BLOCK_ROWS), _MOST_BLOCK_ROWS)
        rows = self.choice.block or (_LEAST_BLOCK_ROWS if self._is_resident else streamed)
        return dims.round_up(rows, self._crossed.rows)

    @cached_property
    def _blocks(self) -> Size:
        needed = dims.ceildiv(self._rows, self._most_rows)
        even = dims.minimum(dims.round_up(needed, THREADS), self._rows // _LEAST_BLOCK_ROWS)
        wide = dims.minimum(
            THREADS * _COLUMNS_PER_THREAD // self.epilogue.column.extent,
            self._rows // _LEAST_SPLIT_ROWS,
        )
        return dims.maximum(needed, dims.maximum(even, wide))

    @property
    def _working_bytes(self) -> Size:
        rows = dims.minimum(self._most_rows, self._rows + self._crossed.rows)
        copies = 4 * rows * dims.round_up(self._length, self._slab_depth)
        return self._rows_offset + 2 * self._sorting_bytes + copies

    @property
    def _slab_offset(self) -> int:
        """In the scratch memory come restored sums, raw sums, a slab, outliers and sorted rows."""
        return 4 * (RESIDENT_ROWS + 2 * self._places) * self.tile.width

    @property
    def _outliers_offset(self) -> int:
        steps = max(self._plain_cut.steps, self._slab_depth) if self.right.uses_scratch else 0
        return self._slab_offset + steps * self.tile.step_bytes

    @property
    def _rows_offset(self) -> int:
        outliers = Outliers.bytes_for(self._most_rows, self._length, self._slab_depth)
        return self._outliers_offset + outliers

    @property
    def _sorting_bytes(self) -> int:
        return CrossedRows.bytes_before_copies(self._places, self._taps)
