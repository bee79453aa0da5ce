"""A matrix product whose rows come from a ReLU, and so are full of zeros; see `sparse_tile`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, blocks_to_share, tasks_for
from onnxjit.kernels.left_rows import SPARE_POINTERS
from onnxjit.kernels.point import Point
from onnxjit.kernels.slabs import Cut, MatrixKernel
from onnxjit.kernels.sparse_tile import Sparse, multiply_sparse
from onnxjit.kernels.tile import CACHE_LINE, Operands

_BLOCK_ROWS = 128
_ROWS_AT_ONCE = 4
"""In the last slab, so that the epilogue's traffic overlaps with the arithmetic."""
_LEAST_SPLIT_ROWS = 16
_LEAST_ROWS_TO_PREFETCH = 4
"""Fewer do not need all of the weights."""


@dataclass(frozen=True)
class SparseGemm(MatrixKernel):
    """Work is counted in panels, across one block of rows after another."""

    def tasks(self) -> Size:
        weights = self._panels * self.tap.extent * self._steps * self.tile.vectors
        cycles = weights * dims.maximum(self._rows, 8) // 3
        return tasks_for(self._blocks * self._panels, cycles, self.choice.split)

    def scratch_bytes(self) -> Size:
        return self._table_offset + 8 * self._places * self.tap.extent

    def emit(self, job: Job) -> None:
        point = self._origin(job).at({self.batch: 0})
        rows, blocks = job.size(self._rows), job.size(self._blocks)
        for block, panel, is_new in job.share_of_groups(self._blocks, self._panels):
            start, stop = (k.quotient(rows * n, blocks) for n in (block, block + 1))
            with k.when(is_new):
                span = self.epilogue.row, start, stop
                self.left.tabulate(point, span, self.tap, self._table(job), self._places)
            self._run_panel(point, panel, start, stop - start)

    def _run_panel(
        self, point: Point, panel: k.Integer, start: k.Integer, count: k.Integer
    ) -> None:
        job, tile, column = point.job, self.tile, panel * self.tile.width
        assert isinstance(tile.product, Sparse)
        depth, sums = tile.product.slab_depth, job.scratch(k.F32)
        end = (panel + 1) * job.size(self.tap.extent * self._steps)
        lines = k.ceildiv(depth * tile.step_bytes // CACHE_LINE, count)
        lines = k.select(count < _LEAST_ROWS_TO_PREFETCH, 0, lines)
        self.epilogue.prefetch_columns(point, tile, column)
        for slab in self._slabs(point, panel, Cut(1, depth), sums):
            weights = self.right.fetch(point, tile, slab)
            pointers = self._table(job) + slab.first_tap * self._places
            adds = k.as_value(slab.first_tap + slab.first_step).ne(0)
            is_last = k.as_value(slab.position + depth).eq(end)
            at_once = k.select(is_last, _ROWS_AT_ONCE, count)
            for top in k.loop(0, count, at_once):
                height = k.smaller(at_once, count - top)
                with k.when(is_last):
                    self.epilogue.prefetch(point, tile, start + top, height, column)
                operands = Operands(height, pointers + top, sums + top * tile.width, adds=adds)
                ahead = weights + (depth * tile.step_bytes + top * lines * CACHE_LINE)
                multiply_sparse(tile, operands, weights, slab.first_step, ahead, lines)
                with k.when(is_last):
                    self.epilogue.emit(point, operands.sums, tile, start + top, height, column)

    def _table(self, job: Job) -> k.Pointer:
        """Where the rows are, by tap. It follows their sums."""
        return job.scratch(k.I64, self._table_offset)

    @property
    def _table_offset(self) -> int:
        return self._most_rows * self.tile.step_bytes

    @property
    def _most_rows(self) -> int:
        return self.choice.block or _BLOCK_ROWS

    @property
    def _places(self) -> int:
        return self._most_rows + SPARE_POINTERS

    @cached_property
    def _blocks(self) -> Size:
        needed = dims.ceildiv(self._rows, self._most_rows)
        shared = blocks_to_share(needed, self._panels)
        return dims.maximum(needed, dims.minimum(shared, self._rows // _LEAST_SPLIT_ROWS))
