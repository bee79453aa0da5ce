"""Selecting the best elements of rows with a heap, in O(n log k) steps a row."""

from dataclasses import dataclass
from typing import NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.tensor.sorting import TopIndices

_CYCLES_PER_SELECTION = 100


class _Entry(NamedTuple):
    key: k.Value
    """An int64 that is greater for a better element."""
    position: k.Value

    def is_worse_than(self, other: _Entry) -> k.Value:
        later = self.key.eq(other.key) & (self.position > other.position)
        return (self.key < other.key) | later


@dataclass(frozen=True)
class _Heap:
    """A binary heap with the worst entry at its root."""

    keys: k.Pointer
    positions: k.Pointer

    def __getitem__(self, slot: k.Integer) -> _Entry:
        return _Entry(self.keys[slot], self.positions[slot])

    def __setitem__(self, slot: k.Integer, entry: _Entry) -> None:
        self.keys[slot], self.positions[slot] = entry

    def sink(self, entry: _Entry, start: k.Integer, size: k.Integer) -> None:
        """Put `entry` in place of the one in slot `start`, or as far below it as it belongs."""
        hole = k.Variable(start)
        with k.forever() as leave_if:
            left = 2 * hole.value + 1
            leave_if(left >= size)
            right = k.smaller(left + 1, size - 1)
            child = k.select(self[right].is_worse_than(self[left]), right, left)
            leave_if(entry.is_worse_than(self[child]))
            self[hole.value] = self[child]
            hole.value = child
        self[hole.value] = entry


@implements(TopIndices)
class SelectBest(DenseKernel[TopIndices]):
    def tasks(self) -> Size:
        *outer, count = self.result.shape
        cycles = self.sources[0].shape[-1] + _CYCLES_PER_SELECTION * count
        return tasks_for(dims.product(outer), dims.product(outer) * cycles)

    def scratch_bytes(self) -> Size:
        return self.result.shape[-1] * k.I64.itemsize

    def emit(self, job: Job) -> None:
        length, count = job.size(self.sources[0].shape[-1]), job.size(self.result.shape[-1])
        with k.when(count > 0):
            for row in k.loop(*job.share(dims.product(self.result.shape[:-1]))):
                heap = _Heap(job.scratch(k.I64), self.destination(job) + row * count)
                self._select(self.source(job, 0) + row * length, length, heap, count)
                for done in k.loop(1, count):
                    last = heap[count - done]
                    heap[count - done] = heap[0]
                    heap.sink(last, 0, count - done)

    def _select(self, row: k.Pointer, length: k.Integer, heap: _Heap, count: k.Integer) -> None:
        def entry(position: k.Integer) -> _Entry:
            return _Entry(self._key(row[position]).to(k.I64), k.as_value(position))

        for done in k.loop(count):
            heap.sink(entry(count - 1 - done), count - 1 - done, count)
        # Soon few elements beat the worst one kept, so whole vectors are passed over at once.
        for lanes in k.vectors(count, length, self.target.lanes):
            keys = self._key(row[lanes])
            with k.when(k.any_lane(keys > heap.keys[0].to(keys.dtype))):
                for position in k.loop(lanes.start, k.smaller(lanes.start + lanes.width, length)):
                    candidate = entry(position)
                    with k.when(candidate.key > heap.keys[0]):
                        heap.sink(candidate, 0, count)

    def _key(self, x: k.Value) -> k.Value:
        """A signed integer that orders elements from the worst to the best."""
        signed = k.I64 if x.dtype.itemsize == 8 else k.I32
        most = 2 ** (8 * signed.itemsize - 1) - 1
        if x.dtype.kind == "f":
            magnitude = x.view(signed) & most
            key = k.select(x.ne(x), most, k.select(x < 0, -magnitude, magnitude))
        else:
            key = x.view(signed) ^ ~most if x.dtype in (k.U32, k.U64) else x.to(signed)
        return key if self.op.largest else ~key
