"""A product in which each row names its own matrix, as in a mixture of experts."""

from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Job
from onnxjit.kernels.gemm import Gemm


@dataclass(frozen=True)
class RoutedGemm(Gemm):
    """`batch` counts the matrices. A *run* of neighbouring rows with one route is a block.

    Work is counted in rows, down one panel after another within each block. A panel is done by the
    task in whose share it starts.
    """

    routes: E.Load
    """The first row's; the others follow it."""

    def operations(self) -> Size:
        return super().operations() // self.batch.extent

    def emit(self, job: Job) -> None:
        origin, panels = self._origin(job), job.size(self._panels)
        routes = origin.address(self.routes)
        first, end = job.share(self._rows * self._panels)
        top = k.Variable(self._start_of_run(routes, k.quotient(first, panels)))
        with k.forever() as leave_if:
            leave_if(top.value * panels >= end)
            block = top.value, self._end_of_block(job, routes, top.value)
            height, before = block[1] - block[0], block[0] * panels
            start = k.ceildiv(k.larger(first - before, 0), height)
            stop = k.smaller(k.ceildiv(end - before, height), panels)
            with k.when(start < stop):
                point = origin.at({self.batch: routes[block[0]]})
                self._tabulate(point, *block, self._table(job))
                for panel in k.loop(start, stop):
                    self._run_panel(point, panel, block, 0, k.ceildiv(height, self.tile.rows))
            top.value = block[1]

    def _start_of_run(self, routes: k.Pointer, row: k.Integer) -> k.Value:
        start = k.Variable(row)
        with k.forever() as leave_if:
            leave_if(start.value.eq(0))
            leave_if(routes[start.value - 1].ne(routes[row]))
            start.value -= 1
        return start.value

    def _end_of_block(self, job: Job, routes: k.Pointer, top: k.Value) -> k.Value:
        end = k.Variable(top + 1)
        with k.forever() as leave_if:
            leave_if(end.value.eq(k.smaller(top + self._most_rows, job.size(self._rows))))
            leave_if(routes[end.value].ne(routes[top]))
            end.value += 1
        return end.value

    def _rows_sharing_weights(self, job: Job, block: tuple[k.Integer, k.Integer]) -> k.Integer:
        return block[1] - block[0]

    @cached_property
    def _units(self) -> Size:
        """At a guess, since the routes decide."""
        return dims.maximum(self._tiles, dims.minimum(self._rows, self.batch.extent)) * self._panels

    @property
    def _weight_bytes(self) -> int:
        return super()._weight_bytes * dims.typical(self.batch.extent)
