"""Evaluating expressions at a place in a loop nest, one element or one vector at a time."""

import copy
import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.dims.functions import Function
from onnxjit.jit.lookup import look_up_bytes
from onnxjit.kernels import expr as E
from onnxjit.kernels import functions, strides
from onnxjit.kernels.base import Job
from onnxjit.kernels.patterns import load_pattern
from onnxjit.tensor.reduction import identity

LONG_CHAIN = 12
"""From this cost on, an expression waits for its own results more than for memory."""
ABREAST = 4
"""How many registers such an expression is given."""
_LONGEST_UNROLLED = 3
_NARROW_VECTORS = 2, 4, 8
"""A tail of such a length needs no mask, with which some CPUs store slowly."""


class Point:
    """Values for some loop counters. At most one loop runs in vector lanes."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.loop: Symbol | None = None
        self.lanes = k.Lanes(0, 1)
        self.kept: dict[E.Expr, k.Pointer] = {}
        """Rows to fill with expressions that later passes over the same row need again."""
        self.filled: dict[E.Expr, k.Pointer] = {}
        """Rows that hold an expression's value at each position of the loop `row`."""
        self.row: Symbol | None = None
        self.spans: Mapping[Symbol, tuple[k.Integer, k.Integer]] = {}
        """Loops done in part: from a multiple of every width, to one of the lanes or the end."""
        self._counters: dict[Symbol, k.Integer] = {}
        self._nonzero: frozenset[Size] = frozenset()
        """The extents of loops that the kernel is known to enter."""
        self._values: dict[E.Expr, k.Value] = {}
        self._reset_sizes()

    def at(self, counters: Mapping[Symbol, k.Integer]) -> Point:
        point = copy.copy(self)
        point._counters = {**self._counters, **counters}
        point._values = {e: v for e, v in self._values.items() if e.symbols.isdisjoint(counters)}
        if self.loop in counters:
            point.loop, point.lanes = None, k.Lanes(0, 1)
        point._reset_sizes()
        point._first_lane.inherit(self._first_lane, counters)
        return point

    def along(self, loop: Symbol, lanes: k.Lanes) -> Point:
        """`lanes` must start at a multiple of its width."""
        point = self.at({loop: lanes.start})
        point.loop, point.lanes = loop, lanes
        return point

    def over(self, loop: Symbol, width: int = 1) -> Iterator[Point]:
        """Emit the whole of a loop; in vectors, if `width` is above 1."""
        return self.between(loop, *self.spans.get(loop, (0, self.job.size(loop.extent))), width)

    def between(
        self, loop: Symbol, start: k.Integer, stop: k.Integer, width: int
    ) -> Iterator[Point]:
        """`start` must be a multiple of `width`, and so must `stop` unless the loop ends there."""
        one, rest = k.current_target().lanes, loop.extent % width
        if loop in self.spans and width > one:
            rest = one
        if width == 1 and self.loop is not None:
            yield from (self.at({loop: position}) for position in k.loop(start, stop))
        elif rest == 0 or (width <= one and not _has_a_known_tail(rest)):
            yield from (
                self.along(loop, at) for at in k.vectors(start, stop, width, whole=rest == 0)
            )
        else:
            tail = stop - (stop - start) % width
            yield from (self.along(loop, at) for at in k.vectors(start, tail, width, whole=True))
            if width > one or rest in _NARROW_VECTORS:
                narrower = one if width > one else dims.typical(rest)
                yield from self.between(loop, tail, stop, narrower)
                return
            with k.when(tail < stop):
                yield self.along(loop, k.Lanes.first(dims.typical(rest), tail, width))

    def give(self, given: E.Expr, value: k.Value) -> None:
        self._values[given] = value

    def size(self, size: Size) -> k.Integer:
        """The value of a size, in the first lane."""
        return self._first_lane(size)

    def address(self, load: E.Load) -> k.Pointer:
        return self.job.buffer(load.slot, load.dtype) + self.size(load.offset)

    def holds(self, margins: Iterable[Size]) -> k.Value:
        """Whether no margin is negative, in each lane."""
        signs = functools.reduce(operator.or_, map(self.each_lane, margins), 0)
        return k.as_value(signs) >= 0

    def value(self, expr: E.Expr) -> k.Value:
        """A scalar if it is the same in all lanes."""
        value = self._values.get(expr)
        if value is None or not value.region.is_open:
            value = self._values[expr] = self._recall_or_compute(expr)
        return value

    def apply(self, call: E.Apply, *operands: k.Value) -> k.Value:
        if isinstance(call, E.Tabulated):
            return look_up_bytes(self.job.buffer(call.slot, call.dtype), *operands)
        return functions.apply(call.name, call.dtype, *operands)

    def store(self, store: E.Store, value: k.Value | None = None) -> None:
        value = self.value(store.value) if value is None else value
        buffer = self.job.buffer(store.slot, value.dtype)
        if self.lanes.width == 1 or self._stride(store.offset) == 1:
            buffer[self.lanes.at(self.size(store.offset))] = value
        else:
            offsets = k.as_value(self.each_lane(store.offset)).spread(self.lanes.width)
            buffer.scatter(offsets, value, self.lanes.mask)

    def hoist(
        self, expr: E.Expr, loops: Iterable[Symbol], *, may_be_empty: Collection[Symbol] = ()
    ) -> None:
        """Compute now whatever is certain to be needed inside `loops` and does not change there.

        The caller promises that each runs at least once, unless it `may_be_empty`.
        """
        loops = frozenset(loops)
        self._nonzero |= {loop.extent for loop in loops.difference(may_be_empty)}
        self._hoist(expr, loops)

    def hoisting(
        self, expr: E.Expr, loops: Iterable[Symbol], *, if_entered: k.Value | bool
    ) -> Iterator[Point]:
        """Emit a branch around loops that may be empty, and hoist to just inside it."""
        with k.when(if_entered):
            point = self.at({})
            point.hoist(expr, loops)
            yield point

    def _hoist(self, expr: E.Expr, loops: Collection[Symbol]) -> bool:
        """Leaves the reads of loops that may be empty, and says whether it left any.

        An empty tensor has no memory, even if its offsets do not depend on its empty axis.
        """
        seen: set[tuple[E.Expr, frozenset[Size]]] = set()
        left: list[E.Expr] = []

        def visit(expr: E.Expr, inner: frozenset[Symbol], unsure: frozenset[Size]) -> None:
            if (expr, unsure) in seen:
                return
            seen.add((expr, unsure))
            if inner.isdisjoint(expr.symbols):
                if not (unsure and _reads_outside_folds(expr, unsure)):
                    self.value(expr)
                    return
                left.append(expr)
            self.hoist_sizes(expr.sizes, inner)
            if isinstance(expr, E.Let):
                visit(expr.value, inner, unsure)
            elif not isinstance(expr, E.Choose):
                for child in expr.children:
                    visit(child, inner.union(expr.binds), unsure | self._maybe_zero(expr.binds))

        visit(expr, frozenset(loops), self._maybe_zero(loops))
        return bool(left)

    def _maybe_zero(self, loops: Iterable[Symbol]) -> frozenset[Size]:
        extents = frozenset(loop.extent for loop in loops) - self._nonzero
        return frozenset(extent for extent in extents if dims.bounds(extent)[0] < 1)

    def hoist_sizes(self, sizes: Iterable[Size], loops: Iterable[Symbol]) -> None:
        """Do now the divisions that do not change inside `loops`; LLVM would leave them there."""
        atoms = {atom for size in sizes if isinstance(size, dims.Dim) for atom in size.atoms}
        for atom in sorted(atoms, key=lambda atom: atom.serial):
            if isinstance(atom, Function) and atom.symbols.isdisjoint(loops):
                if self.loop not in atom.symbols or self.lanes.width == 1:
                    self.size(atom)
            elif isinstance(atom, Function):
                self.hoist_sizes(atom.arguments, loops)

    def hoist_sums(self, sizes: Iterable[Size], loops: Collection[Symbol]) -> None:
        for size in sizes:
            self._first_lane.hoist(size, loops)

    def _recall_or_compute(self, expr: E.Expr) -> k.Value:
        if expr in self.filled:
            return self.filled[expr][self._place_in_row(expr)]
        value = self._compute(expr)
        if expr in self.kept:
            self.kept[expr][self._place_in_row(expr)] = value
        return value

    def _place_in_row(self, expr: E.Expr) -> k.Lanes:
        """If the vectors lie across the row, each position holds a whole one."""
        if self.row is self.loop or self.row is None:
            return k.Lanes(self.lanes.start, self.lanes.width)
        return k.Lanes(self.size(self.row) * self._width_of(expr), self._width_of(expr))

    def _compute(self, expr: E.Expr) -> k.Value:
        match expr:
            case E.Literal():
                return k.literal(np.frombuffer(expr.bits, expr.dtype).item(), expr.dtype)
            case E.Argument():
                bits = self.job.argument(expr.slot)
                return bits.to(np.dtype(f"u{expr.dtype.itemsize}")).view(expr.dtype)
            case E.Position():
                return k.as_value(self.each_lane(expr.size))
            case E.Apply():
                return self.apply(expr, *map(self.value, expr.operands))
            case E.Load():
                return self._load(expr)
            case E.Let():
                return self.at({expr.symbol: self.value(expr.value)}).value(expr.body)
            case E.Checked():
                return self._check(expr)
            case E.Choose():
                return self._choose(expr)
            case E.Fold():
                return self._fold(expr)
        raise AssertionError(f"the kernel did not provide {expr}")

    def _load(self, load: E.Load) -> k.Value:
        buffer, stride = self.job.buffer(load.slot, load.dtype), self._stride(load.offset)
        if stride == 0:
            return buffer[self.size(load.offset)]
        if stride == 1:
            return buffer[self.lanes.at(self.size(load.offset))]
        loop, width = self.loop, self.lanes.width
        if loop is None or self._is_gathered(load.symbols):
            return self._gather(load)
        if pattern := strides.lane_pattern(load.offset, loop, width):
            if max(map(abs, pattern)) < 2**31:
                return load_pattern(self.address(load), pattern, self.lanes.mask)
        elif self.lanes.mask is None and strides.step_range(load.offset, loop)[1] <= 1:
            # An index that is clamped, mirrored or wrapped runs straight in most vectors.
            first = self.size(load.offset)
            last = self.at({loop: self.lanes.start + width - 1}).size(load.offset)
            result = k.Variable(k.literal(0, load.dtype, width))
            for is_straight in k.both_ways(k.as_value(last - first).eq(width - 1)):
                result.value = buffer[self.lanes.at(first)] if is_straight else self._gather(load)
            return result.value
        return self._gather(load)

    def _gather(self, load: E.Load) -> k.Value:
        offsets = k.as_value(self.each_lane(load.offset))
        return self.job.buffer(load.slot, load.dtype).gather(offsets, self.lanes.mask)

    def _check(self, checked: E.Checked) -> k.Value:
        given, limit = self.value(checked.index), self.job.size(checked.limit)
        index = k.select(given < 0, given + limit, given)
        outside = (index < 0) | (index >= limit)
        wrong = outside if self.lanes.mask is None else outside & self.lanes.mask
        with k.when(k.any_lane(wrong)):
            culprit = k.reduce_lanes(
                k.select(wrong, given, 0), lambda a, b: k.select(a.ne(0), a, b)
            )
            self.job.report(checked.message_slot, culprit, limit)
        return k.select(outside, 0, index)

    def _choose(self, choose: E.Choose) -> k.Value:
        inside = self.holds(choose.margins)
        result = k.Variable(k.literal(0, choose.dtype, self._width_of(choose)))
        if inside.lanes == 1:
            for holds in k.both_ways(inside):
                result.value = self.value(choose.inside if holds else choose.outside)
            return result.value
        for side, chosen in ((choose.inside, inside), (choose.outside, ~inside)):
            mask = chosen if self.lanes.mask is None else chosen & self.lanes.mask
            with k.when(k.any_lane(mask) if side.symbols or E.loads(side) else True):
                masked = self.at({})
                masked.lanes = k.Lanes(self.lanes.start, self.lanes.width, mask)
                result.set_if(chosen, masked.value(side))
        return result.value

    def _fold(self, fold: E.Fold) -> k.Value:
        combine = functools.partial(functions.apply, fold.name, fold.dtype)
        nothing = k.literal(identity(fold.name, fold.dtype), fold.dtype)
        entries: Iterable[Point] = [self]
        if self._hoist(fold.body, fold.loops):
            has_terms = self.holds(loop.most for loop in fold.loops)
            entries = self.hoisting(fold.body, fold.loops, if_entered=has_terms)
        *outer, innermost = fold.loops
        is_across = self._width_of(fold) > 1 or (self.row is innermost and self.lanes.width > 1)
        width = self._width_of(fold) if is_across else fold_width(fold)
        total = k.Variable(nothing.spread(width))
        for entered in entries:
            if is_across:
                for point in entered._nest(fold.loops):
                    total.value = combine(total.value, point.value(fold.body))
                continue
            for start in entered._without_lanes()._nest(outer):
                for point in start.over(innermost, width):
                    term, lanes = point.value(fold.body), point.lanes
                    if lanes.mask is not None:
                        term = k.select(lanes.mask, term, nothing)
                    if lanes.width < width:
                        spare = [nothing.spread(lanes.width)] * (width // lanes.width - 1)
                        term = k.join([term.spread(lanes.width), *spare])
                    total.value = combine(total.value, term)
        self.filled.update({e: self.kept[e] for e in E.walk(fold.body) if e in self.kept})
        return total.value if is_across else k.reduce_lanes(total.value, combine)

    def _nest(self, loops: Sequence[Symbol]) -> Iterator[Point]:
        if not loops:
            yield self
            return
        first, *rest = loops
        extent = self.job.size(first.extent)
        is_short = isinstance(extent, int) and extent <= _LONGEST_UNROLLED and len(rest) < 2
        for position in range(dims.typical(first.extent)) if is_short else k.loop(extent):
            yield from self.at({first: position})._nest(rest)

    def _without_lanes(self) -> Point:
        point = self.at({})
        point.loop, point.lanes = None, k.Lanes(0, 1)
        return point

    def _width_of(self, expr: E.Expr) -> int:
        varies = self.loop in expr.symbols or self._is_gathered(expr.symbols)
        return self.lanes.width if varies else 1

    def _is_gathered(self, symbols: Iterable[Symbol]) -> bool:
        values = map(self._counters.get, symbols)
        return any(isinstance(value, k.Value) and value.lanes > 1 for value in values)

    def _stride(self, size: Size) -> Size | None:
        if self._is_gathered(dims.symbols_of(size)):
            return None
        if self.loop is None or self.lanes.width == 1:
            return 0
        return dims.lane_stride(size, self.loop, self.lanes.width)

    def each_lane(self, size: Size) -> k.Integer:
        if self.loop not in dims.symbols_of(size):
            return self.size(size)
        stride = self._stride(size)
        if stride is None:
            return self._all_lanes(size)
        if stride == 0:
            return self.size(size)
        return self.size(size) + k.vector(range(self.lanes.width), k.I64) * self.size(stride)

    def _reset_sizes(self) -> None:
        def first(symbol: Symbol) -> k.Integer:
            return self._counters[symbol] if symbol in self._counters else self.job.size(symbol)

        self._first_lane = k.SizeEvaluator(first)
        self._all_lanes = k.SizeEvaluator(
            lambda s: self.lanes.positions if s is self.loop else first(s)
        )


def _has_a_known_tail(rest: Size) -> bool:
    return rest in _NARROW_VECTORS or (isinstance(rest, int) and k.current_target().has_masks)


def _reads_outside_folds(expr: E.Expr, extents: frozenset[Size]) -> bool:
    """Whether it may touch memory, or report an index, although one of these extents is 0."""
    parts, seen = [expr], {expr}
    for part in parts:
        if isinstance(part, E.Load | E.Checked):
            return True
        if not (isinstance(part, E.Fold) and extents <= {loop.extent for loop in part.loops}):
            parts += set(part.children) - seen
            seen.update(part.children)
    return False


def vector_width(loop: Symbol) -> int:
    """A whole register, unless the loop is too short to fill half of one."""
    longest = loop.high + 1
    return min(k.current_target().lanes, 1 << (longest - 1).bit_length())


def wide_vector(
    loop: Symbol, value: E.Expr, *offsets: Size, within: int = 0, registers: int = 0
) -> int:
    """Several registers at once where that scatters no access. The width divides `within`.

    Their chains of dependent instructions then overlap. Only a long chain is worth a longer tail.
    """
    one, is_chain = vector_width(loop), registers > 0 or E.cost(value) >= LONG_CHAIN
    most = registers or (ABREAST if is_chain else k.current_target().registers // 8)
    sizes = [*offsets, *(load.offset for load in E.loads(value))]
    plain = [dims.lane_stride(size, loop, one) for size in sizes]
    if None in plain or any(
        isinstance(part, E.Choose) and loop in dims.symbols_of(*part.margins)
        for part in E.walk(value)
    ):
        return one
    widths = [
        width
        for width in range(most * one, one, -one)
        if within % width == 0 and plain == [dims.lane_stride(n, loop, width) for n in sizes]
    ]
    dividing = (width for width in widths if loop.extent % width == 0)
    long_enough = (width for width in widths if is_chain and loop.typical >= 2 * width - 1)
    return next(itertools.chain(dividing, long_enough), one)


def fold_width(fold: E.Fold) -> int:
    if k.current_target().is_gpu:  # its many threads hide the waits that vectors would
        return 1
    within = ABREAST * vector_width(fold.loops[-1])  # so that its lanes can be halved
    return wide_vector(fold.loops[-1], fold.body, within=within, registers=ABREAST)
