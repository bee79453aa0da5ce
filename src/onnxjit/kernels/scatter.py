"""Kernels whose steps must happen in order: scatter, running totals, and the random seed."""

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels import functions
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.runtime.frame import Frame
from onnxjit.tensor.control import Entropy
from onnxjit.tensor.indexing import Scatter
from onnxjit.tensor.reduction import Accumulate, identity

_STRIP = 512


@implements(Scatter)
class ScatterRows(DenseKernel[Scatter]):
    def emit(self, job: Job) -> None:
        data, rows, updates = (self.source(job, number) for number in range(3))
        result, (height, width) = self.destination(job), map(job.size, self.result.shape)
        k.copy_bytes(result, data, height * width * result.dtype.itemsize)
        for number in k.loop(job.size(self.sources[1].shape[0])):
            row, update = result + rows[number] * width, updates + number * width
            for lanes in k.vectors(0, width, 1 if self.result.shape[1] == 1 else self.target.lanes):
                row[lanes] = self._combine(row[lanes], update[lanes])

    def _combine(self, old: k.Value, new: k.Value) -> k.Value:
        if self.op.combine is None:
            return new
        name = "or" if old.dtype == k.BOOL and self.op.combine == "add" else self.op.combine
        return functions.apply(name, old.dtype, old, new)


@implements(Accumulate)
class RunningTotals(DenseKernel[Accumulate]):
    def tasks(self) -> Size:
        outer, _, inner = self.result.shape
        return tasks_for(outer * dims.ceildiv(inner, _STRIP), 3 * dims.product(self.result.shape))

    def emit(self, job: Job) -> None:
        outer, length, inner = self.result.shape
        strips, stride = dims.ceildiv(inner, _STRIP), job.size(inner)
        for unit in k.loop(*job.share(outer * strips)):
            plane = k.quotient(unit, k.larger(job.size(strips), 1))
            left = (unit - plane * job.size(strips)) * _STRIP
            start = plane * job.size(length * inner) + left
            source, result = self.source(job, 0) + start, self.destination(job) + start
            if inner == 1:
                self._along_a_row(source, result, job.size(length))
            else:
                self._down_columns(
                    source, result, job.size(length), stride, k.smaller(_STRIP, stride - left)
                )

    def _along_a_row(self, source: k.Pointer, result: k.Pointer, length: k.Integer) -> None:
        total = k.Variable(k.literal(identity(self.op.name, source.dtype), source.dtype))
        for position in k.loop(length):
            total.value = functions.apply(self.op.name, source.dtype, total.value, source[position])
            result[position] = total.value

    def _down_columns(
        self,
        source: k.Pointer,
        result: k.Pointer,
        rows: k.Integer,
        stride: k.Integer,
        columns: k.Integer,
    ) -> None:
        for row in k.loop(rows):
            for lanes in k.vectors(row * stride, row * stride + columns, self.target.lanes):
                total = k.Variable(source[lanes])
                with k.when(row > 0):
                    above = result[lanes.at(lanes.start - stride)]
                    total.value = functions.apply(self.op.name, source.dtype, above, total.value)
                result[lanes] = total.value


@implements(Entropy)
class NextSeed(DenseKernel[Entropy]):
    def emit(self, job: Job) -> None:
        """SplitMix64."""
        job.frame[Frame.ENTROPY] += 0x9E3779B97F4A7C15
        bits = job.frame[Frame.ENTROPY].view(k.U64)
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
        self.destination(job)[0] = bits ^ bits >> 31
