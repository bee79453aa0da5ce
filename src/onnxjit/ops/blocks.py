"""Branches and loops over any values: `tensor.control` knows only tensors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.values import (
    Boxed,
    Content,
    Subgraph,
    TensorList,
    Value,
    box_of,
    content_of,
    tensors_in,
)
from onnxjit.tensor import Tensor
from onnxjit.tensor.control import SIZE_ERRORS

type LoopBody = Callable[[Tensor, Sequence[Value], Sequence[Value]], Sequence[Value]]
"""From the trip's number, the states and the outer values to a condition, states and slices."""


def as_tensor(value: Value, what: str) -> Tensor:
    if not isinstance(value, Tensor):
        T.require(0, f"{what} must be a tensor", error=errors.InvalidGraph)
    assert isinstance(value, Tensor)
    return value


def as_condition(value: Value) -> Tensor:
    x = as_tensor(value, "the condition")
    message = f"the condition must be boolean, not {x.dtype}"
    T.require(int(x.dtype == T.BOOL), message, error=errors.InvalidGraph)
    T.require(dims.equal(x.size, 1), "the condition must have one element, not the shape ", x.shape)
    return T.reshape(x, ())


def run_branch(condition: Tensor, if_true: Subgraph, if_false: Subgraph) -> list[Value]:
    if condition.is_fixed:
        return (if_true if T.static_value(condition, "the condition") else if_false)()
    outer, results = _Outer([*if_true.captured, *if_false.captured]), _Carrier()

    def side(graph: Subgraph) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        return lambda given: results.pack(graph(captured=outer.inside(graph.captured, given)))

    while True:
        with suppress(_TraceAgain):
            tensors = T.branch(condition, outer.arguments, side(if_true), side(if_false))
            return results.unpack(tensors)


def run_loop(
    trips: Tensor,
    start: Tensor,
    states: Sequence[Value],
    captured: Sequence[Value],
    body: LoopBody,
    *,
    has_slices: bool,
) -> list[Value]:
    """The last states, then the stacked slices."""
    outer, carrier = _Outer(captured), _Carrier()

    def trace_body(
        trip: Tensor, carried: Sequence[Tensor], given: Sequence[Tensor]
    ) -> list[Tensor]:
        go, *rest = body(trip, carrier.unpack(carried), outer.inside(captured, given))
        slices = [as_tensor(value, "a scan output") for value in rest[len(states) :]]
        return [as_condition(go), *carrier.pack(rest[: len(states)]), *slices]

    while True:
        try:
            with suppress(_TraceAgain):
                results = T.loop(trips, start, carrier.pack(states), outer.arguments, trace_body)
                return carrier.unpack(results)
        except SIZE_ERRORS as failure:
            if has_slices:
                raise
            # The body cannot work, on an empty sequence perhaps, so it had better not run.
            [runs] = T.sizes_of(start & (trips > 0), "whether the loop runs")
            if runs == 1:
                raise
            T.require(1 - runs, str(failure), error=type(failure))
            return list(states)


class _Outer:
    """Brings values into a nested block. Constants and sizes stay what they are, and so fold."""

    def __init__(self, values: Sequence[Value]) -> None:
        tensors = dict.fromkeys(tensor for value in values for tensor in tensors_in(value))
        self.arguments = [x for x in tensors if not x.is_fixed and T.known_sizes(x) is None]

    def inside(self, values: Sequence[Value], parameters: Sequence[Tensor]) -> list[Value]:
        stand_ins = dict(zip(self.arguments, parameters, strict=True))

        def tensor(x: Tensor) -> Tensor:
            if x.is_fixed:
                return x
            sizes = T.known_sizes(x)
            return stand_ins[x] if sizes is None else T.from_sizes(sizes, x.dtype)

        def any_value(value: Value) -> Value:
            match value:
                case Boxed():
                    return replace(value, box=tensor(value.box))
                case TensorList():
                    return replace(value, items=tuple(map(tensor, value.items)))
            return None if value is None else tensor(value)

        return list(map(any_value, values))


class _TraceAgain(Exception):
    """What was traced so far took too narrow a view of a box."""


class _Carrier:
    """Takes values out of a block. Where any block gives something else than a tensor, all box."""

    def __init__(self) -> None:
        self._contents: dict[int, Content | None] = {}
        """By position; None while the box has only ever been empty."""

    def pack(self, values: Sequence[Value]) -> list[Tensor]:
        before = dict(self._contents)
        for position, value in enumerate(values):
            known = before.get(position)
            if value is None:
                self._contents[position] = known
            elif position in before or not isinstance(value, Tensor):
                content = content_of(value)
                self._contents[position] = content if known is None else known | content
        if self._contents != before:
            raise _TraceAgain
        return [
            value if isinstance(value, Tensor) and position not in before else box_of(value)
            for position, value in enumerate(values)
        ]

    def unpack(self, tensors: Sequence[Tensor]) -> list[Value]:
        values: list[Value] = list(tensors)
        for position, content in self._contents.items():
            values[position] = None if content is None else Boxed(tensors[position], content)
        return values
