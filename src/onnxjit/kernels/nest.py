"""The loop nest that computes any expression: pointwise work, copies, reductions and rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import columns, rows, strides
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Job, Kernel, tasks_for
from onnxjit.kernels.interior import Interior
from onnxjit.kernels.point import Point, wide_vector
from onnxjit.kernels.transposed import copy_transposed, interleave
from onnxjit.tuning.cpu import Choice

_ITEM_ELEMENTS = 2048
"""About how much work lies between two divisions that find a task's place in the nest."""
_WIDEST_VECTOR = 64
_SHORTEST_VECTOR_FOLD = 8
_FEW_PLANES = 4


@dataclass(frozen=True)
class Nest(Kernel):
    loops: tuple[Symbol, ...]
    """Outermost first."""
    store: E.Store
    vector_loop: Symbol | None
    shared_loops: int
    """How many of the outer loops tasks may divide. The others run along a row."""
    transposes: bool
    choice: Choice = field(default_factory=Choice)

    def tasks(self) -> Size:
        value = self.store.value
        # A plain copy mostly moves inputs to outputs, and so waits for main memory.
        work = E.cost(value) + 4 * (len(E.loads(value)) + 1) if E.cost(value) else 24
        elements = dims.product(loop.extent for loop in self.loops[: self.shared_loops])
        return tasks_for(self._items, elements * self._row_elements * work // 32, self.choice.split)

    def scratch_bytes(self) -> Size:
        if self._fold_down:
            return columns.scratch_bytes(self._fold_down)
        return rows.kept_bytes(self._kept, self.loops[-1], self._across)

    def emit(self, job: Job) -> None:
        split, chunk = self._split
        origin = Point(job)
        origin.hoist(self.store.value, self.loops)
        extent = self.loops[split].extent
        item = dims.counter("#item", self._items)
        *outer, part = dims.unflatten_index(item, self._item_shape)
        for number in k.loop(*job.share(self._items)):
            place = origin.at({item: number})
            point = origin.at(
                {loop: place.size(at) for loop, at in zip(self.loops, outer, strict=False)}
            )
            start = place.size(part * chunk)
            stop = place.size(dims.minimum(part * chunk + chunk, extent))
            self._emit_loops(point, self.loops[split:], start, stop)

    def _emit_loops(
        self, point: Point, loops: Sequence[Symbol], start: k.Integer, stop: k.Integer
    ) -> None:
        loop, *inner = loops
        if self._kept and not inner:
            point = rows.start_row(point, self._kept, loop, across=self._across)
        point.hoist(self.store.value, loops)
        point.hoist_sizes([self.store.offset], loops)
        if self.transposes and len(inner) == 1:
            written = inner[0], 0, point.job.size(inner[0].extent)
            if self._interleaves:
                interleave(point, self.store, (loop, start, stop), inner[0])
                return
            buffer = point.job.buffer(self.store.slot, self.store.value.dtype)
            copy_transposed(
                point,
                self.store.value,
                (loop, start, stop),
                written,
                lambda here, value: here.store(self.store, value),
                (buffer, self.store.offset),
            )
            return
        if self._fold_down and not inner:
            for here in columns.with_totals(point, self._fold_down, loop, start, stop):
                here.store(self.store)
            return
        width = self._width if loop is self.vector_loop else 1
        if self._interior and not inner:
            for here, value in self._interior.cover(point, start, stop, width, self.store):
                here.store(self.store, here.value(value))
            return
        for here in point.between(loop, start, stop, width):
            if inner:
                self._emit_loops(here, inner, 0, point.job.size(inner[0].extent))
            else:
                here.store(self.store)

    @cached_property
    def _fold_down(self) -> E.Fold | None:
        is_across = self.vector_loop is self.loops[-1] and self.shared_loops == len(self.loops)
        return columns.fold_down(self.store.value, self.loops[-1]) if is_across else None

    @cached_property
    def _interior(self) -> Interior | None:
        if self.vector_loop is None or self.shared_loops < len(self.loops):
            return None
        return Interior.of(self.store.value, self.vector_loop)

    @property
    def _interleaves(self) -> bool:
        """Whether the result is a few planes woven together, as an image's colours are."""
        steps = [dims.stride_along(self.store.offset, loop) for loop in self.loops[-2:]]
        return self.loops[-1].extent in range(2, _FEW_PLANES + 1) and steps == [
            self.loops[-1].extent,
            1,
        ]

    @cached_property
    def _kept(self) -> list[E.Expr]:
        is_row = self.shared_loops == len(self.loops) - 1 and self.loops[-1].extent != 1
        return rows.worth_keeping(self.store.value, self.loops[-1]) if is_row else []

    @property
    def _across(self) -> int:
        return 1 if self.vector_loop is self.loops[-1] else _WIDEST_VECTOR

    @property
    def _width(self) -> int:
        assert self.vector_loop is not None
        split, chunk = self._split
        within = dims.typical(chunk) if self.loops[split] is self.vector_loop else 0
        return wide_vector(
            self.vector_loop,
            self.store.value,
            self.store.offset,
            within=within,
            registers=self.choice.vectors,
        )

    @cached_property
    def _row_elements(self) -> Size:
        """The work that goes with one step of the shared loops."""
        passes = [self.loops[self.shared_loops :], *(f.loops for f in E.folds(self.store.value))]
        return max(
            (dims.product(loop.extent for loop in loops) for loops in passes), key=dims.typical
        )

    @cached_property
    def _split(self) -> tuple[int, Size]:
        """The loop that is cut into chunks, and their length. Loops outside it are flattened."""
        if self._fold_down:
            everything = dims.product(loop.extent for loop in self.loops)
            return len(self.loops) - 1, columns.strip_width(everything)
        split, inner = self.shared_loops - 1, dims.typical(self._row_elements)
        while split and (
            (self.transposes and split == len(self.loops) - 1)
            or (self.loops[split].high + 1) * inner <= _ITEM_ELEMENTS
        ):
            inner *= self.loops[split].typical + 1
            split -= 1
        chunk = max(1, _ITEM_ELEMENTS // max(inner, 1))
        if self.loops[split] is self.vector_loop or (
            self.transposes and split == len(self.loops) - 2
        ):
            # Long rows across few columns need narrow vectors to make tasks of.
            unit = _WIDEST_VECTOR // (
                1 if self.loops[split].typical >= 4 * _WIDEST_VECTOR - 1 or chunk > 16 else 4
            )
            chunk = -(-chunk // unit) * unit
        return split, chunk

    @property
    def _item_shape(self) -> list[Size]:
        split, chunk = self._split
        return [
            *(loop.extent for loop in self.loops[:split]),
            dims.ceildiv(self.loops[split].extent, chunk),
        ]

    @property
    def _items(self) -> Size:
        # Nothing is launched when there is no result to write.
        inner = dims.product(loop.extent for loop in self.loops[self._split[0] + 1 :])
        return dims.product(self._item_shape) * dims.at_most(1, inner)


def nest(loops: Sequence[Symbol], store: E.Store) -> Nest:
    """Choose an order for the loops, and which of them runs in vectors."""
    written = {loop: strides.typical_stride(store.offset, loop) for loop in loops}
    store = E.Store(store.slot, store.offset, E.transform(store.value, _order_fold))
    loops, store = _merge_loops(strides.by_falling_stride(loops, written), store)
    folds = E.folds(store.value)
    row = [loop for loop in loops if any(loop not in fold.symbols for fold in folds)]
    shared = [loop for loop in loops if loop not in row] or [dims.counter("#once", 1)]
    if not folds:
        dense = strides.densest(strides.main_strides(store.value, loops))
        if dense is None or dense is shared[-1] or _runs_straight(store.value, shared[-1]):
            return Nest(tuple(shared), store, shared[-1], len(shared), transposes=False)
        shared.insert(-1, shared.pop(shared.index(dense)))
        if _are_woven(store.value, dense, shared[-1]):
            return Nest(tuple(shared), store, shared[-1], len(shared), transposes=False)
        return Nest(tuple(shared), store, None, len(shared), transposes=True)
    fold = max(folds, key=lambda fold: strides.trips(fold.loops))
    dense = strides.densest(strides.main_strides(fold.body, [*shared, *fold.loops]))
    is_long = fold.loops[-1].typical + 1 >= min(_SHORTEST_VECTOR_FOLD, shared[-1].typical + 1)
    if dense not in shared and is_long:
        return Nest((*shared, *row), store, row[-1] if row else None, len(shared), transposes=False)
    if dense in shared:
        shared.append(shared.pop(shared.index(dense)))
    return Nest((*shared, *row), store, shared[-1], len(shared), transposes=False)


def _runs_straight(value: E.Expr, loop: Symbol) -> bool:
    """Whether a long loop reads nothing but neighbours and repeats, as in an outer product."""
    is_long = loop.typical + 1 >= _SHORTEST_VECTOR_FOLD
    return is_long and all(dims.stride_along(x.offset, loop) in (0, 1) for x in E.loads(value))


def _are_woven(value: E.Expr, plane: Symbol, along: Symbol) -> bool:
    """Whether it reads so few interleaved planes that each is best picked out of whole vectors."""
    steps = {dims.stride_along(load.offset, along) for load in E.loads(value)}
    return plane.extent in range(2, _FEW_PLANES + 1) and steps <= {0, 1, plane.extent}


def _order_fold(expr: E.Expr) -> E.Expr:
    if not isinstance(expr, E.Fold):
        return expr
    loops = strides.by_falling_stride(expr.loops, strides.main_strides(expr.body, expr.loops))
    return E.Fold(expr.dtype, expr.name, tuple(loops), expr.body)


def _merge_loops(loops: list[Symbol], store: E.Store) -> tuple[list[Symbol], E.Store]:
    """Join neighbouring loops that every offset treats as one."""
    parts = E.walk(store.value)
    nests = [loops, *(part.loops for part in parts if isinstance(part, E.Fold))]
    for outer, inner in (pair for nest in nests for pair in itertools.pairwise(nest)):
        together = all((outer in nest) == (inner in nest) for nest in nests)
        value = _with_flat_margins(store.value, outer, inner)
        sizes = {store.offset, *(size for part in E.walk(value) for size in part.sizes)}
        if together and all(_steps_as_one(size, outer, inner) for size in sizes):
            merged = dims.counter(outer.name + inner.name, outer.extent * inner.extent)
            values: dict[Symbol, Size] = {outer: 0, inner: merged}
            offset, value = dims.substitute(store.offset, values), E.substitute(value, values)
            remaining = [merged if loop is inner else loop for loop in loops if loop is not outer]
            return _merge_loops(remaining, E.Store(store.slot, offset, value))
    return loops, store


def _with_flat_margins(value: E.Expr, outer: Symbol, inner: Symbol) -> E.Expr:
    """Restate edges along `outer` as edges along both loops, if `inner` is short."""
    if inner.high >= _SHORTEST_VECTOR_FOLD:
        return value

    def flat(margin: Size) -> Size:
        step = dims.stride_along(margin, outer) if inner not in dims.symbols_of(margin) else None
        if step not in (1, -1):
            return margin
        return margin * inner.extent + (inner if step == 1 else inner.most - inner)

    def change(part: E.Expr) -> E.Expr:
        if not isinstance(part, E.Choose):
            return part
        return E.Choose(part.dtype, tuple(map(flat, part.margins)), part.inside, part.outside)

    return E.transform(value, change)


def _steps_as_one(size: Size, outer: Symbol, inner: Symbol) -> bool:
    step = dims.stride_along(size, inner)
    if step is None or outer in dims.symbols_of(step):
        return False
    return dims.stride_along(size, outer) == step * inner.extent
