"""Linear attention, one token after another.

The columns of a state are independent. So a *strip* of them goes through all the tokens, and stays
in the L1 cache meanwhile.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.kernels.tile import CACHE_LINE
from onnxjit.tensor.linear_attention import Recall

_QUERIES, _KEYS, _VALUES, _DECAYS, _RATES, _STATE = range(6)
_VECTORS = 4, 2
"""In a strip: the most that a state can fill."""


class _Strip(NamedTuple):
    start: k.Pointer
    stride: k.Integer

    def row(self, number: k.Integer) -> k.Pointer:
        return self.start + number * self.stride

    def unless(self, condition: k.Value, other: _Strip) -> _Strip:
        start = k.select_pointer(condition, other.start, self.start)
        return _Strip(start, k.select(condition, other.stride, self.stride))


@implements(Recall)
class LinearAttention(DenseKernel[Recall]):
    def tasks(self) -> Size:
        return tasks_for(self._units, self.operations() // 16)

    def scratch_bytes(self) -> Size:
        return self._state[2] * self._strip_width * k.F32.itemsize

    def operations(self) -> Size:
        passes = 1 + self.op.corrects + self._readers
        return 2 * passes * self.sources[_VALUES].shape[1] * dims.product(self._state)

    def emit(self, job: Job) -> None:
        width, strips = job.size(self._state[3]), job.size(self._strips)
        is_whole = self._state[3] % self._strip_width == 0
        for unit in k.loop(*job.share(self._units)):
            self._prefetch_next_state(job, unit)
            matrix = k.quotient(unit, strips)
            left = (unit - matrix * strips) * self._strip_width
            right = k.smaller(left + self._strip_width, width)
            for columns in k.vectors(left, right, self._strip_width, whole=is_whole):
                self._run_strip(job, matrix, columns)

    def _run_strip(self, job: Job, matrix: k.Integer, columns: k.Lanes) -> None:
        """Between the first token and the last, it lies in the scratch memory."""
        _, heads, depth, width = map(job.size, self._state)
        tokens = k.as_value(job.size(self.sources[_VALUES].shape[1]))
        start = matrix * depth * width + columns.start
        first = _Strip(self.source(job, _STATE) + start, width)
        last = _Strip(self.destination(job, 1) + start, width)
        between = _Strip(job.scratch(k.F32), self._strip_width)
        with k.when(tokens.eq(0)):
            for row in k.loop(depth):
                last.row(row)[columns.at(0)] = first.row(row)[columns.at(0)]
        sample = k.quotient(matrix, heads)
        first_head = sample * tokens * heads + (matrix - sample * heads)
        for token in map(k.as_value, k.loop(tokens)):
            old = between.unless(token.eq(0), first)
            new = between.unless(token.eq(tokens - 1), last)
            self._step(job, first_head + token * heads, columns, old, new)

    def _step(self, job: Job, head: k.Integer, columns: k.Lanes, old: _Strip, new: _Strip) -> None:
        """`head` counts those of all samples and tokens."""
        (_, _, depth, width), lanes = map(job.size, self._state), columns.at(0)
        keys, readers = self._entry(job, _KEYS, head), job.size(self._readers)
        update = (self.source(job, _VALUES) + head * width)[columns]
        if self.op.corrects:
            known = k.Variable(k.zeros_like(update))
            for row, decay in self._decays(job, head):
                factor = (keys[row] * decay).spread(lanes.width)
                known.value = k.fma(factor, old.row(row)[lanes], known.value)
            update -= known.value
        update *= self.source(job, _RATES)[head]

        def updated_rows() -> Iterator[tuple[k.Integer, k.Value]]:
            for row, decay in self._decays(job, head):
                kept = old.row(row)[lanes] * decay
                new.row(row)[lanes] = state = k.fma(keys[row].spread(lanes.width), update, kept)
                yield row, state

        def read(reader: k.Integer, rows: Iterator[tuple[k.Integer, k.Value]]) -> None:
            queries = self._entry(job, _QUERIES, head) + reader * depth
            reading = k.Variable(k.zeros_like(update))
            for row, state in rows:
                reading.value = k.fma(queries[row].spread(lanes.width), state, reading.value)
            (self.destination(job) + (head * readers + reader) * width)[columns] = reading.value

        read(0, updated_rows())
        for reader in k.loop(1, readers):
            read(reader, ((row, new.row(row)[lanes]) for row in k.loop(depth)))

    def _decays(self, job: Job, head: k.Integer) -> Iterator[tuple[k.Integer, k.Value]]:
        """Emit a loop over the rows of a state."""
        decays = self._entry(job, _DECAYS, head)
        common = decays[0] if self.sources[_DECAYS].shape[3] == 1 else None
        for row in k.loop(job.size(self._state[2])):
            yield row, decays[row] if common is None else common

    def _entry(self, job: Job, source: int, head: k.Integer) -> k.Pointer:
        """The first of a source's vectors that belongs to this head of the state."""
        _, _, own_heads, length = map(job.size, self.sources[source].shape)
        own_head = k.quotient(head * own_heads, job.size(self._state[1]))
        return self.source(job, source) + own_head * length

    def _prefetch_next_state(self, job: Job, unit: k.Integer) -> None:
        """Between them, a state's strips fetch the next one in its order in memory."""
        share = job.size(self._state[2] * self._state[3] // self._strips)
        start = (unit + job.size(self._strips)) * share
        for place in k.loop(start, start + share, CACHE_LINE // k.F32.itemsize):
            (self.source(job, _STATE) + place).prefetch()
            (self.destination(job, 1) + place).prefetch(to_write=True)

    @property
    def _state(self) -> dims.Shape:
        return self.sources[_STATE].shape

    @property
    def _readers(self) -> Size:
        """How many queries read each state."""
        return self.result.shape[2] // self._state[1]

    @property
    def _strip_width(self) -> int:
        needed = dims.typical(dims.ceildiv(self._state[3], self.target.lanes))
        return self.target.lanes * next((n for n in _VECTORS if n <= needed), 1)

    @property
    def _strips(self) -> Size:
        return dims.ceildiv(self._state[3], self._strip_width)

    @property
    def _units(self) -> Size:
        return self._state[0] * self._state[1] * self._strips
