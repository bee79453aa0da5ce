"""Giving the pieces of a join their places in it, so that nothing need copy them there."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxjit import dims
from onnxjit.fuse.graph import Demand, Graph
from onnxjit.fuse.reads import index_backward, index_forward
from onnxjit.lower.placement import Placement, axis_order, in_order, new_buffer
from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, Rearrangement

MANY_PIECES = 16
_MOST_VIEWS = 3
_DEEPEST_NESTING = 64


class _Whole(NamedTuple):
    placement: Placement
    order: Sequence[int]


class Joins:
    """The joins of a block that will lie in memory, and are not complete yet."""

    def __init__(self, graph: Graph, roots: Iterable[Tensor]) -> None:
        self._graph = graph
        self._open = {root for root in roots if isinstance(root.op, Concat) and not root.is_fixed}
        self._begun: dict[Tensor, _Whole] = {}
        self._placed: set[tuple[Tensor, int]] = set()

    def copy(self) -> Joins:
        twin = copy.copy(self)
        twin._open, twin._begun, twin._placed = {*self._open}, {**self._begun}, {*self._placed}
        return twin

    def place(self, tensor: Tensor, order: Sequence[int], nesting: int = 0) -> Placement:
        """Memory for a tensor with its axes in `order`: in a join if it can be, or else its own."""
        own = in_order(new_buffer(tensor), tensor.shape, order)
        demand = self._graph.demands.get(tensor, Demand.ANY)
        if demand is Demand.DENSE or nesting > _DEEPEST_NESTING:
            return own
        for views, join in self._ways_in([tensor]):
            whole = self._begin(join, _order_through(views, own), nesting)
            if whole is None:
                continue
            number = join.sources.index(views[-1])
            placement = _through(views, piece_of(join, number, whole))
            if placement.meets(demand, tensor.shape):
                self._placed.add((join, number))
                return placement
        return own

    def close(self, join: Tensor) -> tuple[Placement | None, list[int]]:
        """Its place, if it has one yet, and the numbers of the pieces that are still missing."""
        self._open.discard(join)
        whole = self._begun.pop(join, None)
        missing = [n for n in range(len(join.sources)) if (join, n) not in self._placed]
        return whole and whole.placement, missing

    def _ways_in(self, views: list[Tensor]) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Each chain of views that goes on from these to a piece, with that piece's join."""
        for reader in self._graph.readers[views[-1]]:
            if isinstance(reader.op, Rearrangement) and len(views) <= _MOST_VIEWS:
                yield from self._ways_in([*views, reader])
            elif reader in self._open and len(reader.sources) <= MANY_PIECES:
                is_sized = dims.symbols_of(*reader.shape) <= dims.symbols_of(*views[0].shape)
                if is_sized:  # Otherwise its size may not be known yet.
                    yield views, reader

    def _begin(self, join: Tensor, order: Sequence[int] | None, nesting: int) -> Placement | None:
        """The join's place, if its axes can be in this order."""
        if order is not None and join not in self._begun:
            alone = in_order(new_buffer(join), join.shape, order)
            if alone.meets(self._graph.demands.get(join, Demand.ANY), join.shape):
                self._begun[join] = _Whole(self.place(join, order, nesting + 1), order)
        whole = self._begun.get(join)
        return whole.placement if whole and whole.order == order else None


def piece_of(join: Tensor, number: int, whole: Placement) -> Placement:
    assert isinstance(join.op, Concat)
    axis = join.op.axis
    start = sum(piece.shape[axis] for piece in join.sources[:number])
    return Placement(
        whole.buffer, lambda at: whole.offset((*at[:axis], at[axis] + start, *at[axis + 1 :]))
    )


def _order_through(views: Sequence[Tensor], first: Placement) -> list[int] | None:
    last = Placement(first.buffer, lambda index: first.offset(index_backward(views, index)))
    return axis_order(last, views[-1].shape)


def _through(views: Sequence[Tensor], last: Placement) -> Placement:
    return Placement(last.buffer, lambda index: last.offset(index_forward(views, index)))
