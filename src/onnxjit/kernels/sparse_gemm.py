"""A matrix product whose rows come from a ReLU, and so are full of zeros; see `sparse_tile`."""

from dataclasses import dataclass
from functools import partial

from onnxjit import jit as k
from onnxjit.kernels.panels import Slab
from onnxjit.kernels.point import Point
from onnxjit.kernels.row_blocks import ByRowBlocks
from onnxjit.kernels.slabs import Cut
from onnxjit.kernels.sparse_tile import multiply_sparse, slab_depth
from onnxjit.kernels.tile import CACHE_LINE, STREAMS, Ahead, Operands

_ROWS_AT_ONCE = 4
"""In the last slab, so that the epilogue's traffic overlaps with the arithmetic."""
_LEAST_ROWS_TO_PREFETCH = 4
"""Fewer do not need all of the weights."""
_FEW_ROWS = 24
"""Fewer wait for weights that are far."""
_RUN = 8


@dataclass(frozen=True)
class SparseGemm(ByRowBlocks):
    def _run_panel(
        self, point: Point, panel: k.Integer, start: k.Integer, count: k.Integer
    ) -> None:
        job, tile, column = point.job, self.tile, panel * self.tile.width
        depth, sums = slab_depth(tile), job.scratch(k.F32)
        end = (panel + 1) * job.size(self.tap.extent * self._steps)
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
                self._multiply(operands, slab, weights, top, count)
                with k.when(is_last):
                    self.epilogue.emit(point, operands.sums, tile, start + top, height, column)

    def _multiply(
        self, operands: Operands, slab: Slab, weights: k.Pointer, top: k.Integer, count: k.Integer
    ) -> None:
        """Between them, the block's `count` rows prefetch as many weights as the slab has."""
        tile, depth = self.tile, slab_depth(self.tile)
        size, multiply = depth * tile.step_bytes, partial(multiply_sparse, tile, operands, weights)
        for waits_for_memory in k.both_ways(count < _FEW_ROWS if self._is_far else False):
            if waits_for_memory:  # A run of slabs fetches the next run, in several streams.
                done, share = k.quotient(slab.position, depth) & _RUN - 1, size // STREAMS
                start, each = (_RUN - done) * size + done * share, k.ceildiv(share, count)
                multiply(slab.first_step, Ahead(weights + start + top * each, each), _RUN * share)
            else:
                lines = k.select(
                    count < _LEAST_ROWS_TO_PREFETCH, 0, k.ceildiv(size // CACHE_LINE, count)
                )
                each = lines * CACHE_LINE
                multiply(slab.first_step, Ahead(weights + size + top * each, each))
