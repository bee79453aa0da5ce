"""Putting tensors into memory, with a loop nest if they are not there yet."""

from __future__ import annotations

from dataclasses import replace

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.graph import Demand, Graph, typical_size
from onnxjit.fuse.groups import MOST_INLINED_PIECES
from onnxjit.kernels import expr as E
from onnxjit.kernels.nest import nest
from onnxjit.lower.placement import Placement, Weights, in_order, natural_order, new_buffer
from onnxjit.lower.reader import Reader
from onnxjit.lower.steps import Dense, Step
from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, View

_START = dims.symbol("#start")
"""Where one of many pieces goes. Left out of the code, it lets them share a kernel."""


class Storage:
    """The steps of one block so far, and where they have left each tensor."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self.graph, self.weights = graph, weights
        self.placements: dict[Tensor, Placement] = {}
        self.steps: list[Step] = []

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

    def dense(self, tensor: Tensor) -> Dense:
        return Dense(self.stored(tensor, Demand.DENSE).buffer, tensor.shape, tensor.dtype)

    def compute(self, tensor: Tensor, demand: Demand) -> Placement:
        """Write `tensor` into a new buffer."""
        is_join = isinstance(tensor.op, Concat) and tensor not in self.placements
        pieces = tensor.sources if is_join else (tensor,)
        readings = {piece: self.element(piece) for piece in pieces}
        _, index, value = readings[max(pieces, key=typical_size)]
        placement = in_order(new_buffer(tensor), tensor.shape, natural_order(value, index, demand))
        start: dims.Size = 0
        for piece in pieces:
            reader, index, value = readings[piece]
            place, stand_ins = list(index), {_START: start}
            if isinstance(tensor.op, Concat) and is_join:
                place[tensor.op.axis] += _START if len(pieces) > MOST_INLINED_PIECES else start
                start += piece.shape[tensor.op.axis]
            if 0 not in piece.shape:
                reader.credit(tensor)
                kernel = nest(_loops(index), reader.store(placement, tuple(place), value))
                self.steps.append(replace(reader.launch(kernel), stand_ins=stand_ins))
        return placement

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
