"""The two products of attention for a single row, which uses each key and value once."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.kernels.point import Point, wide_vector

_MIXED_REGISTERS = 8


@dataclass(frozen=True)
class Past:
    """The start of a cache, read where it came in, and copied on the way to where it goes out."""

    length: Size
    matrix: E.Expr
    """The same as the keys or the values, that far."""
    copy: E.Store
    head: Symbol
    sharers: int
    """How many neighbouring heads read the same cache. Each copies its share."""

    def is_mine(self, point: Point, key: k.Integer) -> k.Value:
        length, turn = point.job.size(self.length), point.size(self.head % self.sharers)
        start, stop = (k.quotient(length * n, self.sharers) for n in (turn, turn + 1))
        return k.as_value(key >= start) & k.as_value(key < stop)


def score(
    point: Point,
    query: E.Expr,
    keys: E.Expr,
    past: Past | None,
    loops: tuple[Symbol, Symbol],
    scores: k.Pointer,
) -> None:
    key, depth = loops
    for matrix, start, stop, copied in _stretches(point, key, keys, past):
        total = E.Fold(k.F32, "add", (depth,), E.Apply(k.F32, "mul", (query, matrix)))
        for position, here in _each_key(point, total, key, start, stop):
            scores[position] = here.value(total)
            if copied:
                with k.when(copied.is_mine(point, position)):
                    for lanes in here.over(depth, wide_vector(depth, copied.copy.value)):
                        lanes.store(copied.copy)


def mix(
    point: Point,
    values: E.Expr,
    past: Past | None,
    key: Symbol,
    weights: k.Pointer,
    scale: k.Value | float,
    end: Epilogue,
) -> None:
    width = wide_vector(end.column, values, end.store.offset, registers=_MIXED_REGISTERS)
    for columns in point.over(end.column, width):
        total = k.Variable(k.literal(0, k.F32, columns.lanes.width))
        for matrix, start, stop, copied in _stretches(point, key, values, past):
            for position, here in _each_key(columns, matrix, key, start, stop):
                total.value = k.fma(weights[position], here.value(matrix), total.value)
                if copied:
                    with k.when(copied.is_mine(point, position)):
                        here.store(copied.copy)
        columns.give(end.total, total.value * scale)
        columns.store(end.store)


def _each_key(
    point: Point, needed: E.Expr, key: Symbol, start: k.Integer, stop: k.Integer
) -> Iterator[tuple[k.Integer, Point]]:
    for entered in point.hoisting(needed, [key], if_entered=start < stop):
        for position in k.loop(start, stop):
            yield position, entered.at({key: position})


def _stretches(
    point: Point, key: Symbol, matrix: E.Expr, past: Past | None
) -> Iterator[tuple[E.Expr, k.Integer, k.Integer, Past | None]]:
    middle = point.job.size(past.length if past else 0)
    if past:
        yield past.matrix, 0, middle, past
    yield matrix, middle, point.job.size(key.extent), None
