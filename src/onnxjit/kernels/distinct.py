"""Numbering distinct elements with a hash table, which holds where each first appeared."""

import math

from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.tensor.distinct import NumberDistinct

_GOLDEN = 0x9E3779B97F4A7C15
_EMPTY = -1


@implements(NumberDistinct)
class HashDistinct(DenseKernel[NumberDistinct]):
    def scratch_bytes(self) -> Size:
        return k.I64.itemsize * self._places

    def emit(self, job: Job) -> None:
        x, numbers, table = self.source(job, 0), self.destination(job), job.scratch(k.I64)
        places, count = job.size(self._places), k.Variable(0)
        k.fill_bytes(table, _EMPTY, job.size(self.scratch_bytes()))
        for position in k.loop(job.size(self.result.shape[0])):
            key = _key(x[position])
            place = k.Variable(_scrambled(key) % places)
            with k.forever() as leave_if:
                first = table[place.value]
                leave_if(first.eq(_EMPTY))
                leave_if(_key(x[first]).eq(key))
                place.value = k.select((place.value + 1).eq(places), 0, place.value + 1)
            first = table[place.value]
            for is_new in k.both_ways(first.eq(_EMPTY)):
                numbers[position] = count.value if is_new else numbers[first]
                if is_new:
                    table[place.value] = position
                    count.value += 1

    @property
    def _places(self) -> Size:
        return 2 * self.result.shape[0] + 1


def _key(x: k.Value) -> k.Value:
    if x.dtype.kind != "f":
        return x.to(k.I64).view(k.U64)
    return k.select(x.eq(x), x + 0, math.nan).to(k.F64).view(k.U64)


def _scrambled(key: k.Value) -> k.Value:
    """Not negative, and with no pattern left that real data has."""
    for _ in range(2):
        key = (key ^ key >> 32) * _GOLDEN
    return (key >> 16).view(k.I64)
