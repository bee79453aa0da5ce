"""A convolution whose taps lie so far apart that many read only padding, which it skips."""

from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job
from onnxjit.kernels.point import Point
from onnxjit.kernels.row_blocks import ByRowBlocks
from onnxjit.kernels.slabs import SLAB_BYTES, Cut
from onnxjit.kernels.tile import LOW, Operands, Turn

_RUNS, _INSIDE, _BOUNDS = range(3)
"""The fields of a tap's list: how many runs and rows it has, and each run's start and stop."""


@dataclass(frozen=True)
class PaddedGemm(ByRowBlocks):
    """Each tap multiplies only its *runs*: the stretches of a block's rows that are in the image.

    Runs lie at least a tile apart, so the spare rows of a run's last tile are all padding.
    """

    def _start_block(self, point: Point, start: k.Integer, stop: k.Integer) -> None:
        super()._start_block(point, start, stop)
        job = point.job
        padding = job.buffer(self.left.padding_slot, k.U8).address
        for tap in k.loop(job.size(self.tap.extent)):
            entries, runs = self._table(job) + tap * self._places, self._runs(job, tap)
            count, inside, end = k.Variable(0), k.Variable(0), k.Variable(-self.tile.rows)
            for row in k.loop(stop - start):
                with k.when(entries[row].ne(padding)):
                    with k.when(row - end.value >= self.tile.rows):
                        runs[_BOUNDS + 2 * count.value] = row
                        count.value += 1
                    runs[_BOUNDS + 2 * count.value - 1] = end.value = k.as_value(row + 1)
                    inside.value += 1
            runs[_RUNS], runs[_INSIDE] = count.value, inside.value

    def _run_panel(
        self, point: Point, panel: k.Integer, start: k.Integer, count: k.Integer
    ) -> None:
        job, tile, column = point.job, self.tile, panel * self.tile.width
        sums, cut = job.scratch(k.F32), Cut(1, self._slab_steps(SLAB_BYTES, self._steps))
        for lanes in k.vectors(0, (count + tile.rows) * tile.width, tile.lanes, whole=True):
            sums[lanes] = 0
        for slab in self._slabs(point, panel, cut, sums):
            weights, runs = self.right.fetch(point, tile, slab), self._runs(job, slab.first_tap)
            entries, done = self._table(job) + slab.first_tap * self._places, k.Variable(0)
            for run in k.loop(runs[_RUNS]):
                top, bottom = (runs[_BOUNDS + 2 * run + side] for side in range(2))
                operands = Operands(
                    bottom - top,
                    entries + top,
                    sums + top * tile.width,
                    adds=True,
                    is_low=slab.rows <= LOW,
                )
                turn = Turn(done.value, k.ceildiv(runs[_INSIDE], tile.rows))
                self.right.multiply(tile, operands, slab, weights, turn)
                done.value += k.ceildiv(bottom - top, tile.rows)
        self.epilogue.emit(point, sums, tile, start, count, column)

    def _runs(self, job: Job, tap: k.Integer) -> k.Pointer:
        return job.scratch(k.I64, super()._working_bytes) + tap * self._places

    @property
    def _working_bytes(self) -> Size:
        return super()._working_bytes + 8 * self._places * self.tap.extent
