"""Away from the edges of a padded tensor, an expression needs none of its tests and masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point


@dataclass(frozen=True)
class Interior:
    value: E.Expr
    margins: tuple[Size, ...]
    """`value` is right where none of these is negative."""

    @staticmethod
    def of(value: E.Expr, loops: Sequence[Symbol], vector_loop: Symbol) -> Interior | None:
        parts = E.walk(value)
        edges = [p for p in parts if isinstance(p, E.Choose) and not E.loads(p.outside)]
        if not edges or any(isinstance(part, E.Let) for part in parts):
            return None
        if any(loops[-1] not in fold.symbols for fold in E.folds(value)):
            return None  # it is computed once, outside the innermost loop
        windows = {loop for fold in E.folds(value) for loop in fold.loops}
        margins = {margin for edge in edges for margin in edge.margins}
        if not all(
            isinstance(dims.stride_along(m, v), int)
            for m in margins
            for v in (*windows, vector_loop)
        ):
            return None
        inner = E.transform(
            value, lambda p: p.inside if isinstance(p, E.Choose) and not E.loads(p.outside) else p
        )
        return Interior(inner, tuple(sorted((_least(m, windows) for m in margins), key=str)))

    def contains(self, point: Point) -> k.Value:
        """Whether it does so in every lane."""
        holds = k.literal(True, k.BOOL)
        for margin in self.margins:
            step = 0 if point.loop is None else _step(margin, point.loop)
            holds &= k.as_value(point.size(margin + min(step, 0) * (point.lanes.width - 1))) >= 0
        return holds


def _least(margin: Size, loops: set[Symbol]) -> Size:
    falls = {loop for loop in loops if _step(margin, loop) < 0}
    return dims.substitute(margin, {loop: loop.most if loop in falls else 0 for loop in loops})


def _step(margin: Size, loop: Symbol) -> int:
    step = dims.stride_along(margin, loop)
    assert isinstance(step, int)
    return step
