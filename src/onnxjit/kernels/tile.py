"""The register tile: the innermost loop of every matrix product and convolution.

It multiplies a few rows, each found through a pointer, by a *panel*: a few vectors' worth of
columns, stored step after step along the depth. Sums go to memory that stays in the L1 cache.
Epilogues read them from there, so one compiled tile serves many kernels.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.products import Product, Sums

CACHE_LINE = 64
LOW = 2

_SHORT = 12
STREAMS, _LEAST_STREAM_BYTES = 4, 8192
"""Fewer rows than that wait for memory, which is quicker when read in several places at once."""
_LEAD = 384
"""How far each stream of a low tile fetches ahead, from main memory."""
_AHEAD = 4096
"""Where a slab is too short for that, a low tile fetches this many bytes ahead."""


class Operands(NamedTuple):
    height: k.Integer
    """Any number of rows. The rest of the last tile may be computed and stored too."""
    rows: k.Pointer
    """Valid pointers for whole tiles; or, if they are interleaved, the rows themselves."""
    sums: k.Pointer
    sums_stride: k.Integer | None = None
    adds: k.Value | bool = False
    """Whether to continue the sums that are in memory."""
    tap_stride: k.Integer = 0
    """How far apart the pointers of neighbouring taps lie; or the room for an interleaved row."""
    is_low: k.Value | bool = False
    """Whether the whole product has at most `LOW` rows. Else all its rows are rounded alike."""
    is_far: bool = False
    """Whether the weights are too many to wait in a cache."""


class Ahead(NamedTuple):
    """Where to prefetch, and how many bytes to move on in each step."""

    start: k.Pointer
    step_bytes: k.Integer


class Turn(NamedTuple):
    """Which of the tiles that use the same weights this one is."""

    number: k.Integer
    out_of: k.Integer

    def fetch_after(self, weights: k.Pointer, steps: k.Integer, step_bytes: int) -> Ahead:
        """Between them, the tiles fetch the weights that follow the ones they are using."""
        share = k.smaller(k.ceildiv(step_bytes, self.out_of), CACHE_LINE)
        return Ahead(weights + steps * (step_bytes + self.number * share), share)


@dataclass(frozen=True)
class Tile:
    target: k.Target
    product: Product
    vectors: int

    @staticmethod
    def options(target: k.Target, product: Product) -> list[Tile]:
        """Those whose sums fit in the registers, the narrowest first."""
        most = 4 if target.registers > 16 else 2 + (product.spare_registers == 1)
        return [Tile(target, product, vectors) for vectors in range(1, most + 1)]

    @staticmethod
    def fitting(target: k.Target, product: Product, columns: Size, vectors: int = 0) -> Tile:
        """The shape that wastes the least on padding and on loads; or that nearest to `vectors`."""
        options = Tile.options(target, product)
        if vectors or not isinstance(columns, int):
            return options[: vectors or target.registers // 8][-1]
        return min(options, key=lambda tile: tile.cost(columns))

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.product.total.itemsize

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def rows(self) -> int:
        # NEON multiplies by a lane of a register, so each row's factor takes one.
        per_row = self.vectors + (self.target.vector_bytes == 16 and self.target.registers == 32)
        held = self.vectors * self.product.held_columns
        free = self.target.registers - held - self.product.spare_registers
        return min(free // per_row, self.product.most_rows, 24 // self.vectors)

    @property
    def row_step(self) -> int:
        """How far apart a row's steps lie."""
        return self.product.row_step * (self.rows if self.product.is_interleaved else 1)

    @property
    def prefetches(self) -> int:
        """In each step, so that 16 rows between them fetch as much as they read."""
        if self.product.held_columns == 1:
            return 1
        needed = -(-self.step_bytes * self.rows // (16 * CACHE_LINE))
        return min(1 << (needed - 1).bit_length(), self.product.depth_per_step)

    @property
    def step_bytes(self) -> int:
        return self.product.step_bytes(self.width)

    def zeros(self, height: int) -> Sums:
        zero = k.literal(0, self.product.total, self.lanes)
        return [[k.Variable(zero) for _ in range(self.vectors)] for _ in range(height)]

    def multiply(
        self,
        operands: Operands,
        panel: k.Pointer,
        steps: k.Integer,
        *,
        taps: k.Integer = 1,
        first_step: k.Integer = 0,
        ahead: Ahead | None = None,
    ) -> None:
        """Use `taps` × `steps` steps of a panel, and each row from its `first_step` on."""
        height, rows, sums, stride, adds, tap_stride, is_low, is_far = operands
        k.call(
            _routine(self), height, rows, panel, sums, self.width if stride is None else stride,
            k.as_value(adds).to(k.I64), tap_stride, taps, first_step, steps,
            *(ahead or Ahead(panel, 0)), k.as_value(is_low).to(k.I64), _LEAD * is_far,
        )  # fmt: skip

    def cost(self, columns: int) -> float:
        loads_per_product = 1 / self.rows + 1 / self.vectors
        waits_for_loads = loads_per_product > 1 and self.product.dtype.kind == "f"
        slowness = 1.7 if waits_for_loads else 1 + max(loads_per_product, 0.4) / 4
        return -(-columns // self.width) * self.width * slowness


@cache
def _routine(tile: Tile) -> k.Routine:
    data, totals = k.PointerTo(k.U8), k.PointerTo(tile.product.total)
    parameters = [k.I64, data, data, totals, *[k.I64] * 6, data, *[k.I64] * 3]
    return k.define("tile", tile.target, parameters, lambda *given: _Call(tile, *given).emit())  # type: ignore[arg-type]


class _Place(NamedTuple):
    """A step along the depth."""

    rows: Sequence[k.Pointer]
    weights: k.Pointer

    def moved(self, tile: Tile, steps: k.Integer) -> _Place:
        """In registers, or LLVM would work out each address anew in the innermost loop."""
        rows = [(row + steps * tile.row_step).in_register() for row in self.rows]
        return _Place(rows, (self.weights + steps * tile.step_bytes).in_register())


@dataclass
class _Call:
    """The routine's parameters, while its code is being emitted."""

    tile: Tile
    height: k.Value
    rows: k.Pointer
    panel: k.Pointer
    sums: k.Pointer
    stride: k.Integer
    adds: k.Value
    tap_stride: k.Value
    taps: k.Integer
    first_step: k.Integer
    steps: k.Value
    ahead: k.Pointer
    ahead_step: k.Value
    is_low: k.Value
    lead: k.Value

    def emit(self) -> None:
        full = self.tile.rows
        *lower, _ = sorted({1, *range(full, 0, -1 if full <= 6 else -2)})
        if is_crossed := self.tile.product.is_interleaved:  # which leaves LLVM registers to spare
            self.stride, self.taps, self.first_step = self.tile.width, 1, 0
        for height in () if is_crossed else range(1, LOW + 1):
            with k.when(self.is_low.ne(0) & self.height.eq(height)):
                self._low_tile(height)
                k.leave()
        top, self._fetched = k.Variable(0), k.Variable(0)
        is_short = self.height < _SHORT
        streams = self._streams(is_short)
        for is_spread in k.both_ways(False if is_crossed else is_short):
            for start in k.loop(0, self.height - max(lower, default=0), full):
                self._one_tile(start, full, streams if is_spread else None)
                top.value = start + full
        for shorter, height in reversed(list(itertools.pairwise([0, *lower]))):
            with k.when(self.height - top.value > shorter):
                self._one_tile(top.value, height, None if is_crossed else streams)
                k.leave()

    def _streams(self, is_spread: k.Value) -> tuple[k.Pointer, k.Value]:
        """Places to prefetch by turns, and how many bytes all move on in each step."""
        steps = k.ceildiv(self.height, self.tile.rows) * self.taps * self.steps
        pace = k.select(is_spread, k.ceildiv(self.ahead_step, STREAMS), self.ahead_step)
        gap, places = k.select(is_spread, steps * pace, 0), k.stack(k.I64, STREAMS)
        for number in range(STREAMS):
            places.set_pointer(number, self.ahead + number * gap)
        return places, pace

    def _one_tile(
        self, top: k.Integer, height: int, streams: tuple[k.Pointer, k.Value] | None
    ) -> None:
        tile, sums, done = self.tile, self._first_sums(top, height), k.Variable(0)
        for tap in k.loop(self.taps):
            # Counting up to zero from the rows' ends spares the registers that a limit would take.
            ends = self._ends(top, height, tap)
            for step in k.loop(-self.steps, 0):
                ahead = streams[0].pointer_at(step & STREAMS - 1, k.U8) if streams else self.ahead
                for _ in range(tile.prefetches):
                    (ahead + self._fetched.value).prefetch()
                    self._fetched.value += streams[1] if streams else self.ahead_step
                rows = [end + step * tile.row_step for end in ends]
                tile.product.step(sums, rows, self.panel + done.value * tile.step_bytes)
                done.value += 1
        for row, vector, place in self._places(top, height):
            self.sums[place] = sums[row][vector].value

    def _low_tile(self, height: int) -> None:
        """Each multiply-add waits for the last on its sum, so there are several sets of sums."""
        tile, chains = self.tile, self.tile.product.chains(height * self.tile.vectors)
        sets = [self._first_sums(0, height), *(tile.zeros(height) for _ in range(chains - 1))]
        streams = STREAMS if tile.product.depth_per_step <= 8 else 1  # blocks are slow to unpack
        length = k.quotient(self.steps, streams)
        is_spread = (length * tile.step_bytes >= _LEAST_STREAM_BYTES) & (streams > 1)
        pace, gap = k.select(is_spread, 1, streams), k.select(is_spread, length, 1)
        for tap in k.loop(self.taps):
            last = self.panel + (tap + 1) * self.steps * tile.step_bytes
            end = _Place(self._ends(0, height, tap), last)
            for step in k.loop(-self.steps, -streams * length) if streams > 1 else ():
                self._low_step(sets[0], end, step, _AHEAD)
            starts = [end.moved(tile, n * gap - streams * length) for n in range(chains)]
            for turn, ahead in self._turns(length, streams, is_spread):
                for stream in k.loop(0, streams, chains):
                    for sums, start in zip(sets, starts, strict=True):
                        self._low_step(sums, start, turn * pace + stream * gap, ahead)
        for row, vector, place in self._places(0, height):
            first, *others = (sums[row][vector].value for sums in sets)
            self.sums[place] = sum(others, first)

    def _turns(
        self, length: k.Integer, streams: int, is_spread: k.Value | bool
    ) -> Iterator[tuple[k.Integer, k.Integer | None]]:
        """Emit a loop along the streams, with how far to fetch ahead at each turn, if at all."""
        for is_near in k.both_ways(self.lead.eq(0) & is_spread if streams > 1 else False):
            if is_near:
                yield from ((turn, None) for turn in k.loop(length))
            else:
                yield from self._fetching_turns(length, streams, is_spread)

    def _fetching_turns(
        self, length: k.Integer, streams: int, is_spread: k.Value | bool
    ) -> Iterator[tuple[k.Integer, k.Integer]]:
        """Near its end, a stream starts on its successor in the next slab."""
        step_bytes, usual = self.tile.step_bytes, k.select(is_spread, self.lead, _AHEAD)
        near_end = length - k.select(is_spread, k.quotient(self.lead, step_bytes), 0)
        start, stop, ahead = k.Variable(0), k.Variable(near_end), k.Variable(usual)
        with k.forever() as leave_if:
            for turn in k.loop(start.value, stop.value):
                yield turn, ahead.value
            leave_if(stop.value.eq(length))
            start.value, stop.value = stop.value, k.as_value(length)
            ahead.value += (streams - 1) * length * step_bytes

    def _low_step(
        self, sums: Sums, start: _Place, step: k.Integer, ahead: k.Integer | None
    ) -> None:
        tile, offset = self.tile, step * self.tile.step_bytes
        if ahead is not None:
            for line in range(0, tile.step_bytes, CACHE_LINE):
                (start.weights + (offset + ahead) + line).prefetch()
        rows = [row + step * tile.row_step for row in start.rows]
        tile.product.step(sums, rows, start.weights + offset)

    def _first_sums(self, top: k.Integer, height: int) -> Sums:
        sums = self.tile.zeros(height)
        with k.when(self.adds.ne(0)):
            for row, vector, place in self._places(top, height):
                sums[row][vector].value = self.sums[place]
        return sums

    def _ends(self, top: k.Integer, height: int, tap: k.Integer) -> list[k.Pointer]:
        """Where each row's last step ends."""
        product, length = self.tile.product, (self.first_step + self.steps) * self.tile.row_step
        if product.is_interleaved:
            first = self.rows.view(product.dtype) + (top * self.tap_stride + length)
            return [first + number * product.depth_per_step for number in range(height)]
        pointers = self.rows.view(k.I64) + (top + tap * self.tap_stride)
        return [pointers.pointer_at(number, product.dtype) + length for number in range(height)]

    def _places(self, top: k.Integer, height: int) -> Iterator[tuple[int, int, k.Lanes]]:
        lanes = self.tile.lanes
        for row, vector in itertools.product(range(height), range(self.tile.vectors)):
            yield row, vector, k.Lanes((top + row) * self.stride + vector * lanes, lanes)
