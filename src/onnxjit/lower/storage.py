"""Putting tensors into memory, with a loop nest if they are not there yet."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.graph import Demand, Graph, typical_size
from onnxjit.kernels import expr as E
from onnxjit.kernels.nest import nest
from onnxjit.kernels.point import LONG_CHAIN
from onnxjit.lower.joins import MANY_PIECES, Joins, piece_of
from onnxjit.lower.placement import Placement, Weights, in_order, natural_order, new_buffer
from onnxjit.lower.reader import Reader
from onnxjit.lower.steps import Dense, Launch, Operand, Step
from onnxjit.lower.tunable import POINTWISE, Site
from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, Remap, Reshape, View
from onnxjit.tensor.scope import Check
from onnxjit.tuning import Tuner
from onnxjit.tuning.cpu import Choice

_LONG_ROW = 16
_START, _LENGTH = dims.symbol("#start"), dims.symbol("#length")
"""Where one of many pieces goes. With this left out of the code, they can share a kernel."""


class Extension(NamedTuple):
    """A join of two pieces whose first was in memory already, as a key/value cache is."""

    join: Tensor
    whole: Placement
    source: Placement
    copy: Launch
    steps_before: int
    """How many steps there were once it was complete."""


class Storage:
    """The steps of one block so far, and where they have left each tensor."""

    def __init__(
        self,
        graph: Graph,
        roots: Iterable[Tensor],
        weights: Weights,
        tuner: Tuner,
        checks: Sequence[Check],
    ) -> None:
        self.graph, self.weights, self.tuner, self.checks = graph, weights, tuner, checks
        self.placements: dict[Tensor, Placement] = {}
        self.steps: list[Step] = []
        self.extensions: dict[Operand, Extension] = {}
        self.joins = Joins(graph, roots)

    def for_a_trial(self) -> Storage:
        """A copy with no steps yet, in which to try out a kernel."""
        trial = copy.copy(self)
        trial.placements, trial.steps, trial.tuner = dict(self.placements), [], Tuner()
        trial.extensions, trial.joins = {}, self.joins.copy()
        return trial

    def reader(self) -> Reader:
        return Reader(self.placements, self.graph.weights, self.weights)

    def stored(self, tensor: Tensor, demand: Demand) -> Placement:
        """Where `tensor` lies as `demand` asks, computing or copying it now if need be."""
        placement = self._existing(tensor)
        if placement is None or not placement.meets(demand, tensor.shape):
            placement = (
                self.weights.place(tensor) if tensor.is_fixed else self.compute(tensor, demand)
            )
        self.placements[tensor] = placement
        return placement

    def holds(self, tensor: Tensor) -> bool:
        return self._existing(tensor) is not None

    def dense(self, tensor: Tensor) -> Dense:
        return Dense(self.stored(tensor, Demand.DENSE).buffer, tensor.shape, tensor.dtype)

    def compute(self, tensor: Tensor, demand: Demand) -> Placement:
        """Write `tensor` into memory, even if it is there already."""
        if isinstance(tensor.op, Concat) and tensor not in self.placements:
            return self._join(tensor, demand)
        if self._is_reshaped_copy(tensor) or self._is_flattened_fold(tensor, demand):
            # In the shape that it had before, its index needs no division.
            buffer, [before] = new_buffer(tensor), tensor.sources
            self._write(before, in_order(buffer, before.shape), tensor)
            return in_order(buffer, tensor.shape)
        _, index, value = self.element(tensor)
        placement = self._new_place(tensor, natural_order(value, index, demand), demand)
        self._write(tensor, placement)
        return placement

    def _new_place(self, tensor: Tensor, order: Sequence[int], demand: Demand) -> Placement:
        if tensor in self.placements or demand > self.graph.demands.get(tensor, Demand.ANY):
            return in_order(new_buffer(tensor), tensor.shape, order)
        return self.joins.place(tensor, order)

    def _is_reshaped_copy(self, tensor: Tensor) -> bool:
        """As a tiling is, of something in memory with long rows."""
        if not isinstance(tensor.op, Reshape) or tensor in self.placements:
            return False
        [before] = tensor.sources
        if not isinstance(before.op, Remap) or before.rank <= tensor.rank:
            return False
        base = self._existing(before)
        return (
            base is not None
            and base.meets(Demand.ROWS, before.shape)
            and dims.typical(before.shape[-1]) >= _LONG_ROW
        )

    def _is_flattened_fold(self, tensor: Tensor, demand: Demand) -> bool:
        """As the last pool of a classifier is."""
        if not isinstance(tensor.op, Reshape) or tensor in self.placements:
            return False
        [before] = tensor.sources
        is_flattened = demand is Demand.ROWS and tensor.rank == 2 < before.rank
        return is_flattened and bool(E.folds(self.element(before)[2]))

    def _join(self, join: Tensor, demand: Demand) -> Placement:
        whole, missing = self.joins.close(join)
        if whole is None:
            _, index, value = self.element(max(join.sources, key=typical_size))
            order = natural_order(value, index, demand)
            if len(join.sources) > MANY_PIECES:
                return self._join_many(join, order)
            whole = self._new_place(join, order, demand)
        copies = {n: self._write(join.sources[n], piece_of(join, n, whole), join) for n in missing}
        source, first = self._existing(join.sources[0]), copies.get(0)
        is_alone = whole.buffer.nbytes == join.size * join.dtype.itemsize
        if len(join.sources) == 2 and source and first and is_alone:
            self.extensions[whole.buffer] = Extension(join, whole, source, first, len(self.steps))
        return whole

    def _join_many(self, join: Tensor, order: Sequence[int]) -> Placement:
        assert isinstance(join.op, Concat)
        axis, buffer = join.op.axis, new_buffer(join)
        whole = in_order(buffer, (*join.shape[:axis], _LENGTH, *join.shape[axis + 1 :]), order)
        part = Placement(
            buffer, lambda i: whole.offset((*i[:axis], _START + i[axis], *i[axis + 1 :]))
        )
        start: dims.Size = 0
        for piece in join.sources:
            self._write(piece, part, join, {_START: start, _LENGTH: join.shape[axis]})
            start += piece.shape[axis]
        return in_order(buffer, join.shape, order)

    def _write(
        self,
        tensor: Tensor,
        placement: Placement,
        origin: Tensor | None = None,
        stand_ins: Mapping[Symbol, dims.Size] | None = None,
    ) -> Launch | None:
        if 0 in tensor.shape:
            return None
        reader, index, value = self.element(tensor)
        reader.credit(tensor if origin is None else origin)
        kernel = nest(_loops(index), reader.store(placement, index, value))
        launch = replace(reader.launch(kernel), stand_ins=stand_ins or {})
        if E.cost(value) >= LONG_CHAIN:
            plain = launch

            def lower(_: Storage, choice: Choice) -> Launch:
                return replace(plain, kernel=replace(kernel, choice=choice))

            names = [part.name for part in E.walk(value) if isinstance(part, E.Apply)]
            launch = self.tuner(POINTWISE, Site(self, lower, (tensor,), names))
        self.steps.append(launch)
        return launch

    def element(self, tensor: Tensor) -> tuple[Reader, Index, E.Expr]:
        """The tensor's element at `dims.counters`."""
        reader, index = self.reader(), dims.counters(tensor.shape)
        return reader, index, reader.read(tensor, index, _loops(index))

    def _existing(self, tensor: Tensor) -> Placement | None:
        views = []
        while isinstance(tensor.op, View) and tensor not in self.placements:
            views.append((tensor.op, tensor))
            tensor = tensor.sources[0]
        base = self.placements.get(tensor)
        if base is None or not views:
            return base

        def offset(index: Index) -> dims.Size:
            for op, view in views:
                index = op.source_index(view, index)
            return base.offset(index)

        return Placement(base.buffer, offset)


def _loops(index: Index) -> tuple[Symbol, ...]:
    return tuple(entry for entry in index if isinstance(entry, Symbol))
