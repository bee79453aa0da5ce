"""Evaluating an expression at several places at once.

A polynomial is one long chain of instructions that wait for each other, and a core looks too
little ahead to overlap it with the next place's. Joined into one wide vector, the chains alternate.
"""

from collections.abc import Sequence
from functools import cache

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import ABREAST, LONG_CHAIN, Point


def places_abreast(value: E.Expr, width: int) -> int:
    """At how many places it pays to evaluate vectors of this width at once."""
    if E.cost(value) < LONG_CHAIN:
        return 1
    return -(-ABREAST // -(-width // k.current_target().lanes))


def abreast(points: Sequence[Point], value: E.Expr, loops: Sequence[Symbol]) -> list[k.Value]:
    """The value at each of the points, which differ only in `loops`."""
    width = points[0].lanes.width
    if len(points) == 1:
        return [points[0].value(value)]

    @cache
    def joined(part: E.Expr) -> k.Value:
        if part.symbols.isdisjoint(loops) and (shared := points[0].value(part)).lanes == 1:
            return shared
        if isinstance(part, E.Apply) and not part.symbols.isdisjoint(loops):
            return points[0].apply(part, *map(joined, part.operands))
        return k.join([point.value(part).spread(width) for point in points])

    whole = joined(value).spread(width * len(points))
    return [k.lanes_of(whole, number * width, width) for number in range(len(points))]
