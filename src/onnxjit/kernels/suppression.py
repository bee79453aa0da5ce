"""Greedy suppression of overlapping boxes, with no sorting.

The boxes that take part are copied into columns. Each round picks the best, and then strikes out
what overlaps it, a vector at a time, by making the score NaN.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.tensor.suppression import Suppress

_COORDINATES = 4
_CYCLES_PER_BOX = 10


class _Candidates(NamedTuple):
    numbers: k.Pointer
    scores: k.Pointer
    coordinates: Sequence[k.Pointer]

    def box(self, where: k.Integer | k.Lanes) -> list[k.Value]:
        return [column[where] for column in self.coordinates]


@implements(Suppress)
class SuppressBoxes(DenseKernel[Suppress]):
    @property
    def _rows(self) -> Size:
        return dims.product(self.result.shape[:2])

    @property
    def _boxes(self) -> Size:
        return self.sources[1].shape[2]

    @property
    def _column_bytes(self) -> Size:
        return 4 * (self._boxes + self.target.lanes)

    def tasks(self) -> Size:
        return tasks_for(self._rows, _CYCLES_PER_BOX * self._rows * self._boxes)

    def scratch_bytes(self) -> Size:
        return (2 + _COORDINATES) * self._column_bytes

    def emit(self, job: Job) -> None:
        columns = [job.scratch(k.F32, n * self._column_bytes) for n in range(2 + _COORDINATES)]
        candidates = _Candidates(columns[0].view(k.I32), columns[1], columns[2:])
        threshold, most = self.source(job, 2)[0], job.size(self.result.shape[2])
        for row in k.loop(*job.share(self._rows)):
            kept, rank = self.destination(job) + row * most, k.Variable(0)
            k.fill_bytes(kept, 0xFF, most * kept.dtype.itemsize)
            count = self._collect(job, row, candidates)
            peaks = k.Variable(k.literal(-math.inf, k.F32, self.target.lanes))
            for lanes in self._vectors(count):
                peaks.value = k.at_least(peaks.value, candidates.scores[lanes])
            with k.forever() as leave_if:
                leave_if(rank.value >= most)
                best = self._find(candidates.scores, count, k.reduce_lanes(peaks.value, k.at_least))
                leave_if(best >= count)
                kept[rank.value] = candidates.numbers[best].to(k.I64)
                rank.value += 1
                candidates.scores[best], peaks.value = math.nan, -math.inf
                winner = candidates.box(best)
                for lanes in self._vectors(count):
                    struck = _overlap(winner, candidates.box(lanes)) > threshold
                    # Of a plain choice LLVM would make a masked store, which is slow.
                    scores = candidates.scores[lanes] + k.select(
                        struck, k.literal(math.nan, k.F32), 0
                    )
                    candidates.scores[lanes] = scores
                    peaks.value = k.at_least(peaks.value, scores)

    def _collect(self, job: Job, row: k.Integer, candidates: _Candidates) -> k.Value:
        """Fill the columns, with a vector of blanks at the end, and return how many are real."""
        length, count = job.size(self._boxes), k.Variable(0)
        image = k.quotient(row, job.size(dims.maximum(self.result.shape[1], 1)))
        boxes = self.source(job, 0) + image * _COORDINATES * length
        scores = self.source(job, 1) + row * length
        for number in k.loop(length):
            score = scores[number]
            with k.when(score.eq(score)):
                candidates.numbers[count.value] = k.as_value(number).to(k.I32)
                candidates.scores[count.value] = score
                for axis, column in enumerate(candidates.coordinates):
                    column[count.value] = boxes[axis * length + number]
                count.value += 1
        for column in (candidates.scores, *candidates.coordinates):
            column[k.Lanes(count.value, self.target.lanes)] = math.nan
        return count.value

    def _find(self, scores: k.Pointer, count: k.Value, peak: k.Value) -> k.Value:
        """The first position of a score, or else one that is not below `count`."""
        position = k.Variable(0)
        for width in (self.target.lanes, 1):
            with k.forever() as leave_if:
                leave_if(position.value >= count)
                leave_if(k.any_lane(scores[k.Lanes(position.value, width)].eq(peak)))
                position.value += width
        return position.value

    def _vectors(self, count: k.Value) -> Iterator[k.Lanes]:
        """The last vector runs on into the blanks."""
        return k.vectors(0, count, self.target.lanes, whole=True)


def _overlap(one: Sequence[k.Value], others: Sequence[k.Value]) -> k.Value:
    """Intersection over union."""
    sides = [
        k.at_least(
            k.at_most(others[axis + 2], one[axis + 2]) - k.at_least(others[axis], one[axis]), 0
        )
        for axis in range(2)
    ]
    shared = sides[0] * sides[1]
    return shared / (_area(others) + _area(one) - shared)


def _area(box: Sequence[k.Value]) -> k.Value:
    return (box[2] - box[0]) * (box[3] - box[1])
