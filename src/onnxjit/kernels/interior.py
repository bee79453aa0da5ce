"""Away from the edges of a padded tensor, an expression needs no tests, clamps or masks."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.dims.functions import Max, Min
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point


@dataclass(frozen=True)
class Interior:
    loop: Symbol
    value: E.Expr
    margins: tuple[Size, ...]
    """`value` is right where none of these is negative."""

    @staticmethod
    def of(value: E.Expr, loop: Symbol) -> Interior | None:
        """Along the innermost loop."""
        parts = E.walk(value)
        if any(isinstance(part, E.Let) for part in parts):
            return None
        if any(loop not in fold.symbols for fold in E.folds(value)):
            return None  # it is computed once, outside the innermost loop
        margins: set[Size] = set()

        def inside(part: E.Expr) -> E.Expr:
            if isinstance(part, E.Choose) and not E.loads(part.outside):
                margins.update(part.margins)
                return part.inside
            if isinstance(part, E.Load):
                return E.Load(part.dtype, part.slot, _unclamped(part.offset, loop, margins))
            return part

        inner, windows = E.transform(value, inside), {w for f in E.folds(value) for w in f.loops}
        steps = (dims.stride_along(margin, each) for margin in margins for each in (*windows, loop))
        if not margins or not all(isinstance(step, int) for step in steps):
            return None
        return Interior(loop, inner, tuple(sorted((_least(m, windows) for m in margins), key=str)))

    def cover(
        self, point: Point, start: k.Integer, stop: k.Integer, width: int, store: E.Store
    ) -> Iterator[tuple[Point, E.Expr]]:
        """Emit loops over a stretch, each with the form of the store's value that it needs."""
        loop, level = self.loop, [m for m in self.margins if _step(m, self.loop) == 0]
        if len(level) == len(self.margins):
            for is_inside in k.both_ways(point.holds(level)):
                value = self.value if is_inside else store.value
                yield from ((here, value) for here in point.between(loop, start, stop, width))
            return
        sizes = store.offset, *(size for part in E.walk(self.value) for size in part.sizes)
        is_linear = all(dims.stride_along(size, loop) is not None for size in sizes)
        width = min(width, k.current_target().lanes)
        first, end = self._span(point, start, stop, 1 if is_linear else width)
        end = k.select(point.holds(level), end - (end - first) % width, first)
        point.hoist_sums(sizes, {loop, *(w for fold in E.folds(self.value) for w in fold.loops)})
        for lanes in k.vectors(first, end, width, whole=True):
            yield point.along(loop, lanes), self.value
        # A mask turns strided loads into gathers, and a plain copy's few elements go quicker alone.
        is_dense = all(dims.stride_along(size, loop) in (0, 1) for size in sizes)
        for side in k.loop(2):
            is_front = k.as_value(side).eq(0)
            edge = k.select(is_front, start, end), k.select(is_front, first, stop)
            for lanes in k.vectors(*edge, width, masks=is_dense and bool(E.folds(self.value))):
                yield point.along(loop, lanes), store.value

    def _span(
        self, point: Point, start: k.Integer, stop: k.Integer, unit: int
    ) -> tuple[k.Integer, k.Integer]:
        """Where the margins that change are not negative, from a multiple of `unit` on."""
        first, end = start, stop
        for margin in self.margins:
            step, origin = _step(margin, self.loop), dims.substitute(margin, {self.loop: 0})
            if step > 0:
                first = k.larger(first, point.size(dims.round_up(-(origin // step), unit)))
            elif step < 0:
                end = k.smaller(end, point.size(origin // -step + 1))
        first = k.smaller(first, stop)
        return first, k.larger(end, first)


def _unclamped(offset: Size, loop: Symbol, margins: set[Size]) -> Size:
    """Settle each minimum and maximum as in the middle of the loop, and note what that takes."""

    def settle(atom: dims.Dim) -> Size:
        if not isinstance(atom, Min | Max) or loop not in atom.symbols:
            return atom
        a, b = (_unclamped(argument, loop, margins) for argument in atom.arguments)
        lead = a - b if isinstance(atom, Max) else b - a
        wins = dims.typical(dims.substitute(lead, {loop: loop.typical // 2})) >= 0
        margins.add(lead if wins else -lead)
        return a if wins else b

    if not isinstance(offset, dims.Dim):
        return offset
    return sum(factor * dims.product(map(settle, term)) for term, factor in offset.terms.items())


def _least(margin: Size, loops: set[Symbol]) -> Size:
    falls = {loop for loop in loops if _step(margin, loop) < 0}
    return dims.substitute(margin, {loop: loop.most if loop in falls else 0 for loop in loops})


def _step(margin: Size, loop: Symbol) -> int:
    step = dims.stride_along(margin, loop)
    assert isinstance(step, int)
    return step
