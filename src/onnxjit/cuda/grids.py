"""A loop nest as a grid of GPU threads.

Each step of the nest's shared loops is an *item*. A *team* of threads shares an item's *passes*:
the loops of its reductions, and then those along its row.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.cuda.launchable import Launchable, Layout, Measure
from onnxjit.dims import Size, Symbol
from onnxjit.dims.polynomial import terms_of
from onnxjit.jit import gpu
from onnxjit.kernels import expr as E
from onnxjit.kernels import functions
from onnxjit.kernels.base import Job
from onnxjit.kernels.nest import Nest
from onnxjit.kernels.point import Point
from onnxjit.tensor.reduction import identity

type Loops = tuple[Symbol, ...]

WIDEST = 4
"""A thread moves this many elements in one instruction, if their address allows."""
_BUSY = 1 << 17
"""With about this many threads, a large GPU has enough to do."""
_MOST_THREADS = 1024
_MOST_UNROLLED = 8
_SHORT_PASS, _LONG_PASS = 32, 4096


class Grid(Launchable):
    """What holds for a nest at all sizes."""

    def __init__(self, nest: Nest) -> None:
        self.store = nest.store
        self.shared, self.row = nest.loops[: nest.shared_loops], nest.loops[nest.shared_loops :]
        parts = E.walk(self.store.value)
        inner = {*self.row, *(symbol for part in parts for symbol in part.binds)}
        guarded = {e for p in parts if isinstance(p, E.Choose | E.Let) for e in E.walk(p)}
        self.folds = [
            fold
            for fold in E.folds(self.store.value)
            if fold.symbols.isdisjoint(inner) and fold not in guarded
        ]
        """Those that have one value for each item."""
        guarded.update(*(E.walk(f) for f in E.folds(self.store.value) if f not in self.folds))
        self.row_loads = [
            load
            for load in E.loads(self.store.value)
            if load not in guarded and load.symbols.isdisjoint(inner.difference(self.row))
        ]
        self.is_across = not self.folds or nest.vector_loop in self.shared
        """Whether neighbours in memory belong to neighbouring items, rather than to one pass."""
        self.pointers = sorted(
            {self.store.slot}
            | {p.slot for p in parts if isinstance(p, E.Load)}
            | {p.message_slot for p in parts if isinstance(p, E.Checked)}
        )
        self._checks_indices = any(isinstance(part, E.Checked) for part in parts)
        self.numbers = sorted({part.slot for part in parts if isinstance(part, E.Argument)})
        loops = {*nest.loops, *(loop for fold in E.folds(self.store.value) for loop in fold.loops)}
        used = dims.symbols_of(self.store.offset, *(loop.extent for loop in loops))
        self.symbols = sorted((used | self.store.value.symbols) - loops, key=lambda s: s.serial)
        self._multiples = list(self._multiples_of_a_vector())

    def layout(self, measure: Measure, width: int = WIDEST) -> Layout:
        """With vectors of up to `width`."""
        if any(measure(size) % width for size in self._multiples):
            width = 1
        items = measure(_count(self.shared))
        passes = [measure(_count(loops)) for loops in (self.row, *(f.loops for f in self.folds))]
        plain = Layout(width=width, is_long=max(items, *passes) >= 2**31)
        if not self.folds and not self._checks_indices and items // width >= 2 * _BUSY:
            # A GPU starts only about one block in a nanosecond, and one load does not fill the bus.
            return replace(plain, threads=256, items_each=2 if width == WIDEST else 4)
        if self.is_across:
            if max(passes) <= _SHORT_PASS or items // width >= _BUSY // 2 or not self.folds:
                return plain
            threads = _MOST_THREADS if max(passes) > _LONG_PASS else 256
            return replace(plain, threads=threads, team=min(threads // 8, _power(max(passes) // 4)))
        steps = max(passes) // width
        team = min(_power(steps if items * steps < _BUSY else -(-steps // 4)), _MOST_THREADS)
        trips = -(-steps // team)
        is_unrolled = trips <= _MOST_UNROLLED and min(passes) > 0
        return replace(plain, threads=max(team, 128), team=team, trips=trips * is_unrolled)

    def blocks(self, layout: Layout, measure: Measure) -> int:
        items = measure(_count(self.shared)) // (layout.width if self.is_across else 1)
        each = layout.threads // layout.team * layout.items_each
        return -(-items // each) * (measure(_count(self.row)) > 0)

    def emit(self, job: Job, layout: Layout) -> None:
        _Thread(self, layout, job).emit()

    def _multiples_of_a_vector(self) -> Iterator[Size]:
        """The sizes that a width must divide, for every vector to be whole and aligned."""
        value, written = self.store.value, self.store.offset
        if self.is_across:
            yield from self._aligning(self.shared[-1], value, written)
            return
        for fold in self.folds:
            yield from self._aligning(fold.loops[-1], _without(self.folds, fold.body))
        if self.row:
            yield from self._aligning(self.row[-1], _without(self.folds, value), written)

    def _aligning(self, loop: Symbol, value: E.Expr, *written: Size) -> Iterator[Size]:
        yield loop.extent
        read = [load.offset for load in E.loads(value)]
        for part in E.walk(value):
            margins = part.margins if isinstance(part, E.Choose) else ()
            is_gathered = isinstance(part, E.Let) and loop in part.value.symbols
            if is_gathered or any(dims.lane_stride(m, loop, WIDEST) != 0 for m in margins):
                yield 1
        for offset in (*written, *read):
            stride = dims.lane_stride(offset, loop, WIDEST)
            if stride == 1:
                first = dims.substitute(offset, {loop: WIDEST * dims.symbol("#vector")})
                for monomial, factor in terms_of(first).items():
                    known = (a for a in monomial if a.symbols <= set(self.symbols))
                    yield factor * dims.product(known)
            elif stride != 0 or offset in written:
                yield 1


class _Thread:
    def __init__(self, grid: Grid, layout: Layout, job: Job) -> None:
        self._grid, self._layout, self._job = grid, layout, job
        self._counter = k.U64 if layout.is_long else k.U32
        self._item_width = layout.width if grid.is_across else 1
        self._pass_width = layout.width // self._item_width
        teams, thread = layout.threads // layout.team, gpu.thread_index().to(self._counter)
        self._spacing = teams if grid.is_across else 1
        self._member = thread // self._spacing % layout.team
        place = thread % teams if grid.is_across else thread // layout.team
        self._item = gpu.block_index().to(self._counter) * (teams * layout.items_each) + place
        self._unrolled: dict[Loops, list[tuple[Point, k.Value | bool]]] = {}

    def emit(self) -> None:
        grid = self._grid
        items = self._steps(grid.shared, self._item_width)
        if self._layout.items_each > 1:
            self._several(items)
            return
        is_real = self._item < items
        if self._layout.team == 1:
            with k.when(~is_real):
                k.leave()
        # Teams past the end go through the motions, since the whole block meets at barriers.
        item = _capped(self._item, items)
        point = self._at(Point(self._job), grid.shared, item, self._item_width)
        if self._layout.trips and grid.row:  # Memory can answer while the totals are worked out.
            for (here, _), load in itertools.product(self._pass(point, grid.row), grid.row_loads):
                here.value(load)
        for fold in grid.folds:
            total = self._total(point, fold)
            for other in (point, *(p for each in self._unrolled.values() for p, _ in each)):
                other.give(fold, total)
        for here, is_inside in self._pass(point, grid.row):
            with k.when(is_real & is_inside):
                here.store(grid.store)

    def _several(self, items: k.Value) -> None:
        """All their loads come before any store, and so are under way together."""
        grid, layout, origin = self._grid, self._layout, Point(self._job)
        mine = [self._item + number * layout.threads for number in range(layout.items_each)]
        points = [self._at(origin, grid.shared, _capped(n, items), layout.width) for n in mine]
        values = [point.value(grid.store.value) for point in points]
        for item, point, value in zip(mine, points, values, strict=True):
            with k.when(item < items):
                point.store(grid.store, value)

    def _total(self, point: Point, fold: E.Fold) -> k.Value:
        layout = self._layout
        if layout.team == 1 and self._grid.is_across:
            return point.value(fold)
        combine = functools.partial(functions.apply, fold.name, fold.dtype)
        nothing = k.literal(identity(fold.name, fold.dtype), fold.dtype)
        lanes = point.lanes.width if point.loop in fold.symbols else self._pass_width
        running = k.Variable(nothing.spread(lanes))
        for here, is_inside in self._pass(point, fold.loops):
            term = k.select(is_inside, here.value(fold.body), nothing)
            running.value = combine(running.value, term)
        own = running.value if self._grid.is_across else k.reduce_lanes(running.value, combine)
        return gpu.team_total(
            own, combine, team=layout.team, spacing=self._spacing, threads=layout.threads
        )

    def _pass(self, point: Point, loops: Loops) -> Iterator[tuple[Point, k.Value | bool]]:
        """This thread's points, each with whether it is a real one rather than a repeat."""
        team, width = self._layout.team, self._pass_width
        if not loops:
            yield point, self._member.eq(0)
            return
        steps = self._steps(loops, width)
        if not self._layout.trips:
            for position in k.loop(self._member, steps, team):
                yield self._at(point, loops, k.as_value(position), width), True
            return
        if loops not in self._unrolled:
            positions = (self._member + trip * team for trip in range(self._layout.trips))
            self._unrolled[loops] = [
                (self._at(point, loops, _capped(n, steps), width), n < steps) for n in positions
            ]
        yield from self._unrolled[loops]

    def _at(self, point: Point, loops: Loops, position: k.Value, width: int) -> Point:
        """The point at a position of these loops, of which the last runs in vectors."""
        position *= width
        counters = {}
        for loop in reversed(loops[1:]):
            extent = self._counted(loop.extent)
            counters[loop], position = (position % extent).to(k.I64), position // extent
        counters[loops[0]] = position.to(k.I64)
        point = point.at(counters)
        lanes = k.Lanes(counters[loops[-1]], width, is_aligned=True)
        return point if width == 1 else point.along(loops[-1], lanes)

    def _steps(self, loops: Loops, width: int) -> k.Value:
        return self._counted(_count(loops)) // width

    def _counted(self, size: Size) -> k.Value:
        return k.as_value(self._job.size(size)).to(self._counter)


def _capped(position: k.Value, count: k.Value) -> k.Value:
    return k.at_most(position, count - 1)


def _count(loops: Sequence[Symbol]) -> Size:
    return dims.product(loop.extent for loop in loops)


def _power(count: int) -> int:
    """The least power of two that is no smaller."""
    return 1 << max(count - 1, 0).bit_length()


def _without(folds: Sequence[E.Fold], value: E.Expr) -> E.Expr:
    """`value` as a pass sees it, in which these have their totals already."""
    return E.transform(value, lambda e: E.Argument(e.dtype, 0) if e in folds else e)
