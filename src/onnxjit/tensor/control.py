"""Primitives with several results: branches, loops, parts and steps that run in Python.

Each is one tensor without elements, from which `Result` tensors take the results. A result's
size that differs from run to run is a symbol in the primitive's `defines`.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxjit import dims, errors
from onnxjit.dims import Shape, Size, Symbol
from onnxjit.tensor.core import (
    Effect,
    Evaluation,
    Primitive,
    Tensor,
    constant,
    node,
    parameter,
    zero,
)
from onnxjit.tensor.dtypes import BOOL, I64, Array, DType
from onnxjit.tensor.measure import NotStatic, sizes_of, static_value
from onnxjit.tensor.movement import expand, reshape
from onnxjit.tensor.pointwise import uniform_value
from onnxjit.tensor.scope import Block, Check, current_scope, fresh_symbol, nested_scope, require
from onnxjit.tensor.traversal import evaluate

type BlockFunction = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_TYPICAL_ROWS = 24

SIZE_ERRORS = (errors.Fail, errors.InvalidArgument)
"""What tracing raises for a valid graph that cannot work on the sizes that it is given."""


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> Size:
        return dims.product(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Compound(Effect):
    types: tuple[TensorType, ...]
    defines: tuple[Symbol, ...] = field()

    def define_sizes(self, at: Evaluation, results: Sequence[Array]) -> Sequence[Array]:
        for (shape, _), result in zip(self.types, results, strict=True):
            for size, value in zip(shape, result.shape, strict=True):
                if isinstance(size, Symbol) and size in self.defines:
                    at.values[size] = value
        return results


@dataclass(frozen=True)
class Result(Primitive):
    position: int

    def evaluate(self, at: Evaluation, /, results: Sequence[Array]) -> Array:
        return results[self.position]


@dataclass(frozen=True, eq=False)
class Branch(Compound):
    """Sources: a condition, then the arguments of both blocks."""

    if_true: Block
    if_false: Block

    def with_blocks(self, change: Callable[[Block], Block]) -> Branch:
        return replace(self, if_true=change(self.if_true), if_false=change(self.if_false))

    def evaluate(self, at: Evaluation, /, condition: Array, *arguments: Array) -> Sequence[Array]:
        block = self.if_true if condition else self.if_false
        return self.define_sizes(at, evaluate(block, arguments, dict(at.values)))


@dataclass(frozen=True, eq=False)
class Loop(Compound):
    """Sources: the most trips, whether to start, the first states, and fixed arguments.

    The body takes the trip's number, the states and the arguments. It returns whether to go on,
    the next states, and slices. The results are the last states, and the slices stacked.
    """

    body: Block
    states: int

    def with_blocks(self, change: Callable[[Block], Block]) -> Loop:
        return replace(self, body=change(self.body))

    def evaluate(self, at: Evaluation, /, trips: Array, go: Array, *rest: Array) -> Sequence[Array]:
        states, arguments = rest[: self.states], rest[self.states :]
        rows: list[list[Array]] = []
        while go and len(rows) < trips:
            values = dict(at.values)
            for (shape, _), state in zip(self.types, states, strict=False):
                sizes = zip(shape, state.shape, strict=True)
                values |= {size: value for size, value in sizes if size in self.defines}
            go, *results = evaluate(self.body, [np.array(len(rows)), *states, *arguments], values)
            states = tuple(results[: self.states])
            rows.append(results[self.states :])
        stacks = [np.stack(slices) for slices in zip(*rows, strict=True)] or [
            np.empty([0 if size in self.defines else at.size(size) for size in shape], dtype)
            for shape, dtype in self.types[self.states :]
        ]
        return self.define_sizes(at, [*states, *stacks])


@dataclass(frozen=True, eq=False)
class ByRows(Compound):
    """A block that treats each row of its sources alone, and so may be given any part of them.

    `rows` is the first size of all its parameters and results. Only rounding may depend on
    which rows share a part.
    """

    body: Block
    rows: Symbol

    def with_blocks(self, change: Callable[[Block], Block]) -> ByRows:
        return replace(self, body=change(self.body))

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Sequence[Array]:
        return evaluate(self.body, sources, at.values | {self.rows: len(sources[0])})


@dataclass(frozen=True, eq=False)
class HostCall(Compound):
    """Calls a Python function with NumPy arrays, and keywords that are plain data or arrays."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any]

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Sequence[Array]:
        returned = self.function(*sources, **self.keywords)
        results = returned if isinstance(returned, tuple) else (returned,)
        arrays = [np.asarray(r, dtype) for r, (_, dtype) in zip(results, self.types, strict=True)]
        return self.define_sizes(at, arrays)


@dataclass(frozen=True, eq=False)
class Entropy(Effect):
    """A uint64 scalar that is different every time it is computed."""

    def evaluate(self, at: Evaluation, /) -> Array:
        return np.asarray(np.random.default_rng().integers(2**64, dtype=np.uint64))


def entropy() -> Tensor:
    return node(Entropy(), (), (), np.dtype(np.uint64))


def host_call(
    function: Callable[..., Any],
    sources: Sequence[Tensor],
    results: Sequence[tuple[Sequence[Size | None], DType]],
    **keywords: Any,
) -> list[Tensor]:
    """Run `function` in Python. `results` are shapes and dtypes; None is a size that it decides."""
    types, defines = _with_fresh_symbols(results)
    return results_of(HostCall(types, defines, function, keywords), sources)


def branch(
    condition: Tensor,
    arguments: Sequence[Tensor],
    if_true: BlockFunction,
    if_false: BlockFunction,
) -> list[Tensor]:
    """Run one of two functions of `arguments`. Their results must agree in dtype and rank.

    If the sizes make one of them impossible, that is an error only in a run that takes it.
    """
    if condition.is_fixed:
        return list((if_true if static_value(condition, "it").item() else if_false)(arguments))
    yes, no = _trace_both(arguments, if_true, if_false)
    if any(a.rank != b.rank for a, b in zip(yes.results, no.results, strict=False)):
        static_value(condition, "the choice between results of different ranks")
    _require_alike(yes.results, no.results, "the branches")
    private = _defined_in(yes) | _defined_in(no)
    types, defines = _with_fresh_symbols([
        (_common_sizes(a.shape, b.shape, private), a.dtype)
        for a, b in zip(yes.results, no.results, strict=True)
    ])  # fmt: skip
    return results_of(Branch(types, defines, yes, no), [reshape(condition, ()), *arguments])


def loop(
    trips: Tensor,
    start: Tensor,
    states: Sequence[Tensor],
    arguments: Sequence[Tensor],
    body: Callable[[Tensor, Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]],
) -> list[Tensor]:
    """See `Loop`. `body(trip, states, arguments)` may be traced more than once."""

    def trace_body(parameters: Sequence[Tensor]) -> Sequence[Tensor]:
        go, *rest = body(
            parameters[0], parameters[1 : 1 + len(states)], parameters[1 + len(states) :]
        )
        return [reshape(go, ()), *rest]

    # A size that the body changes becomes a symbol, which may make it change others.
    shapes: list[Sequence[Size | None]] = [state.shape for state in states]
    while True:
        carried, varying = _with_fresh_symbols(
            [(s, t.dtype) for s, t in zip(shapes, states, strict=True)]
        )
        block = _trace(trace_body, arguments, [TensorType((), I64), *carried])
        following = block.results[1 : 1 + len(states)]
        _require_alike(states, following, "the states before and after a trip")
        widened: list[Sequence[Size | None]] = [
            _common_sizes(old.shape, new.shape, set(varying))
            for old, new in zip(carried, following, strict=True)
        ]
        if list(map(tuple, widened)) == list(map(tuple, shapes)):
            break
        shapes = widened
    count = None
    if uniform_value(start) and uniform_value(block.results[0]):
        count = dims.maximum(sizes_of(trips, "the trip count")[0], 0)
    private = _defined_in(block) | set(varying)
    stacks, more = _with_fresh_symbols([
        ((count, *_common_sizes(piece.shape, piece.shape, private)), piece.dtype)
        for piece in block.results[1 + len(states) :]
    ])  # fmt: skip
    op = Loop((*carried, *stacks), (*varying, *more), block, len(states))
    return results_of(op, [reshape(trips, ()), reshape(start, ()), *states, *arguments])


def by_rows(arguments: Sequence[Tensor], function: BlockFunction) -> list[Tensor]:
    """See `ByRows`. No size of the function's results may depend on data."""
    all_rows = arguments[0].shape[0]
    if all_rows in (0, 1):
        return list(function(arguments))
    rows = fresh_symbol(0, all_rows, min(dims.typical(all_rows), _TYPICAL_ROWS))
    body = _trace(function, (), [TensorType((rows, *x.shape[1:]), x.dtype) for x in arguments])
    types = tuple(TensorType((all_rows, *y.shape[1:]), y.dtype) for y in body.results)
    return results_of(ByRows(types, (), body, rows), arguments)


def always() -> Tensor:
    """The condition of a loop that never stops early."""
    return constant(True, BOOL)


def blame_definers(obstacle: NotStatic) -> None:
    """For each blamed symbol that the current block computes, blame what it is computed from."""
    for definer in reversed(current_scope().definers):
        if not obstacle.sizes.isdisjoint(definer.op.defines):
            obstacle.blame([definer])


def _trace(
    function: BlockFunction, arguments: Sequence[Tensor], varying: Sequence[TensorType] = ()
) -> Block:
    """A block with parameters of the `varying` types, and then one for each argument."""
    types = [*varying, *(TensorType(x.shape, x.dtype) for x in arguments)]
    with nested_scope() as scope:
        parameters = [parameter(f"#{n}", shape, dtype) for n, (shape, dtype) in enumerate(types)]
        try:
            return scope.block(parameters, function(parameters))
        except NotStatic as raised:
            obstacle = raised
            blame_definers(obstacle)
    blamed = [n for n in range(len(types)) if f"#{n}" in obstacle.values]
    obstacle.values = frozenset()
    if any(n < len(varying) for n in blamed):
        obstacle.sizes = frozenset()  # it changes from trip to trip, so nothing can settle it
    else:
        obstacle.blame([arguments[n - len(varying)] for n in blamed])
    raise obstacle


def _trace_both(
    arguments: Sequence[Tensor], if_true: BlockFunction, if_false: BlockFunction
) -> tuple[Block, Block]:
    try:
        yes = _trace(if_true, arguments)
    except SIZE_ERRORS as failure:
        no = _trace(if_false, arguments)
        return _failing(failure, no, arguments), no
    try:
        return yes, _trace(if_false, arguments)
    except SIZE_ERRORS as failure:
        return yes, _failing(failure, yes, arguments)


def _failing(failure: errors.Error, twin: Block, arguments: Sequence[Tensor]) -> Block:
    """A block that fails as soon as it is entered, with results that agree with `twin`'s."""
    private = _defined_in(twin)

    def filler(like: Tensor) -> Tensor:
        shape = [0 if n is None else n for n in _common_sizes(like.shape, like.shape, private)]
        return expand(zero(like.dtype), shape)

    block = _trace(lambda _: [filler(result) for result in twin.results], arguments)
    # Under speculation an assumption may be at fault, and only the general program can tell.
    error = None if current_scope().speculates else type(failure)
    return replace(block, checks=(Check(0, (str(failure),), error),))


def _require_alike(left: Sequence[Tensor], right: Sequence[Tensor], what: str) -> None:
    require(int(len(left) == len(right)), f"{what} differ in number", error=errors.InvalidGraph)
    for a, b in zip(left, right, strict=True):
        message = (f"{what} differ in type or rank: {a.dtype}", a.shape, f" and {b.dtype}", b.shape)
        require(int(a.dtype == b.dtype and a.rank == b.rank), *message, error=errors.NotImplemented)


def _defined_in(block: Block) -> set[Symbol]:
    return set(itertools.chain.from_iterable(tensor.op.defines for tensor in block.definers))


def _common_sizes(left: Shape, right: Shape, private: set[Symbol]) -> list[Size | None]:
    pairs = zip(left, right, strict=True)
    return [a if a == b and private.isdisjoint(dims.symbols_of(a)) else None for a, b in pairs]


def _with_fresh_symbols(
    types: Sequence[tuple[Sequence[Size | None], DType]],
) -> tuple[tuple[TensorType, ...], tuple[Symbol, ...]]:
    fresh: list[Symbol] = []

    def sizes(shape: Sequence[Size | None]) -> Iterator[Size]:
        for size in shape:
            if size is None:
                fresh.append(fresh_symbol())
            yield fresh[-1] if size is None else size

    return tuple(TensorType(tuple(sizes(shape)), dtype) for shape, dtype in types), tuple(fresh)


def results_of(op: Compound, sources: Sequence[Tensor]) -> list[Tensor]:
    whole = node(op, sources, (0,), BOOL)
    return [node(Result(n), [whole], shape, dtype) for n, (shape, dtype) in enumerate(op.types)]
