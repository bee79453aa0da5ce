"""Two kernels that do nothing but show the machine's limits. Their slots are data and a result."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import THREADS, Job, Kernel

_ROUNDS = 1_000_000
_STREAMS = 4


@dataclass(frozen=True)
class MultiplyAdds(Kernel):
    """Enough independent sums, all in registers, to keep every arithmetic unit busy."""

    target: k.Target

    def tasks(self) -> Size:
        return THREADS

    def operations(self) -> Size:
        return 2 * self.target.lanes * self._chains * _ROUNDS * THREADS

    def emit(self, job: Job) -> None:
        data, lanes = job.buffer(0, k.F32), self.target.lanes
        factor, term, *starts = (data[k.Lanes(n * lanes, lanes)] for n in range(2 + self._chains))
        sums = list(map(k.Variable, starts))
        for _ in k.loop(_ROUNDS):
            for total in sums:
                total.value = k.fma(total.value, factor, term)
        _keep(job, sums)

    @property
    def _chains(self) -> int:
        return self.target.registers * 3 // 4


@dataclass(frozen=True)
class ReadMemory(Kernel):
    """Reads `count` floats, as several streams a thread, which is what prefetchers do best."""

    target: k.Target
    count: int

    def tasks(self) -> Size:
        return THREADS

    def emit(self, job: Job) -> None:
        data, lanes = job.buffer(0, k.F32), self.target.lanes
        length = self.count // _STREAMS
        sums = [k.Variable(k.literal(0, k.F32, lanes)) for _ in range(_STREAMS)]
        for number in k.loop(*job.share(length // lanes)):
            for stream, total in enumerate(sums):
                total.value += data[k.Lanes(stream * length + number * lanes, lanes)]
        _keep(job, sums)


def _keep(job: Job, sums: Sequence[k.Variable]) -> None:
    """Store a float for each task that depends on all its work, so that none is optimized away."""
    total = functools.reduce(operator.add, (variable.value for variable in sums))
    job.buffer(1, k.F32)[job.task] = k.reduce_lanes(total, operator.add)
