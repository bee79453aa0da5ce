"""What the products that skip work share: a block of rows goes through one panel at a time."""

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, blocks_to_share, tasks_for
from onnxjit.kernels.point import Point
from onnxjit.kernels.slabs import MatrixKernel

_BLOCK_ROWS = 128
_LEAST_SPLIT_ROWS = 16


@dataclass(frozen=True)
class ByRowBlocks(MatrixKernel):
    """Work is counted in panels, across one block of rows after another."""

    def tasks(self) -> Size:
        weights = self._panels * self.tap.extent * self._steps * self.tile.vectors
        cycles = weights * dims.maximum(self._rows, 8) // 3
        return tasks_for(self._blocks * self._panels, cycles, self.choice.split)

    def emit(self, job: Job) -> None:
        point = self._origin(job).at({self.batch: 0})
        rows, blocks = job.size(self._rows), job.size(self._blocks)
        for block, panel, is_new in job.share_of_groups(self._blocks, self._panels):
            start, stop = (k.quotient(rows * n, blocks) for n in (block, block + 1))
            with k.when(is_new):
                self._start_block(point, start, stop)
            self._run_panel(point, panel, start, stop - start)

    def _start_block(self, point: Point, start: k.Integer, stop: k.Integer) -> None:
        self._tabulate(point, start, stop, self._table(point.job))

    def _run_panel(
        self, point: Point, panel: k.Integer, start: k.Integer, count: k.Integer
    ) -> None:
        """The block's sums are at the start of the scratch memory."""
        raise NotImplementedError

    def _table(self, job: Job) -> k.Pointer:
        """Where the rows are, by tap."""
        return job.scratch(k.I64, self._table_offset)

    @property
    def _table_offset(self) -> int:
        return self._places * self.tile.step_bytes

    @property
    def _working_bytes(self) -> Size:
        return self._table_offset + 8 * self._places * self.tap.extent

    @property
    def _most_rows(self) -> int:
        return self.choice.block or _BLOCK_ROWS

    @cached_property
    def _blocks(self) -> Size:
        needed = dims.ceildiv(self._rows, self._most_rows)
        shared = blocks_to_share(needed, self._panels)
        return dims.maximum(needed, dims.minimum(shared, self._rows // _LEAST_SPLIT_ROWS))
