"""The register tile: the innermost loop of every matrix product and convolution.

It multiplies a few rows, each found through a pointer, by a *panel*: a few vectors' worth of
columns, stored step after step along the depth. Sums go to memory that stays in the L1 cache.
Epilogues read them from there, so one compiled tile serves every kernel.
"""

from __future__ import annotations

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

_STREAM_AHEAD = 4096
"""How many bytes ahead a tile fetches its own panel, when nothing else can hide the wait."""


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
        return self.product.depth_per_step * (self.rows if self.product.is_interleaved else 1)

    @property
    def prefetches(self) -> int:
        """In each step, so that a few dozen rows between them fetch as much as they read."""
        is_little = self.step_bytes * self.rows <= 32 * CACHE_LINE
        return 1 if is_little or not self.product.is_interleaved else self.product.depth_per_step

    @property
    def step_bytes(self) -> int:
        return self.product.step_bytes(self.width)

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
        height, rows, sums, stride, adds, tap_stride, is_low = operands
        k.call(
            _routine(self), height, rows, panel, sums, self.width if stride is None else stride,
            k.as_value(adds).to(k.I64), tap_stride, taps, first_step, steps,
            *(ahead or Ahead(panel, 0)), k.as_value(is_low).to(k.I64),
        )  # fmt: skip

    def cost(self, columns: int) -> float:
        loads_per_product = 1 / self.rows + 1 / self.vectors
        return -(-columns // self.width) * self.width * (1 + max(loads_per_product, 0.4) / 4)


@cache
def _routine(tile: Tile) -> k.Routine:
    data, totals = k.PointerTo(k.U8), k.PointerTo(tile.product.total)
    parameters = [k.I64, data, data, totals, *[k.I64] * 6, data, k.I64, k.I64]
    return k.define("tile", tile.target, parameters, lambda *given: _Call(tile, *given).emit())  # type: ignore[arg-type]


@dataclass
class _Call:
    """The routine's parameters, while its code is being emitted."""

    tile: Tile
    height: k.Value
    rows: k.Pointer
    panel: k.Pointer
    sums: k.Pointer
    stride: k.Value
    adds: k.Value
    tap_stride: k.Value
    taps: k.Value
    first_step: k.Value
    steps: k.Value
    ahead: k.Pointer
    ahead_step: k.Value
    is_low: k.Value

    def emit(self) -> None:
        full = self.tile.rows
        *lower, _ = sorted({1, *range(full, 0, -1 if full <= 6 else -2)})
        top, self._fetched = k.Variable(0), k.Variable(0)
        # Each multiply-add waits for the last on its sum, so a low tile keeps several sets of sums.
        for height in range(1, LOW + 1):
            if (chains := self.tile.product.chains(height * self.tile.vectors)) > 1:
                with k.when(self.is_low.ne(0) & self.height.eq(height)):
                    self._one_tile(0, height, chains)
                    k.leave()
        for start in k.loop(0, self.height - max(lower, default=0), full):
            self._one_tile(start, full)
            top.value = start + full
        for shorter, height in reversed(list(itertools.pairwise([0, *lower]))):
            with k.when(self.height - top.value > shorter):
                self._one_tile(top.value, height)
                k.leave()

    def _one_tile(self, top: k.Integer, height: int, chains: int = 1) -> None:
        tile, product = self.tile, self.tile.product
        zero = k.literal(0, product.total, tile.lanes)

        sums, *spares = sets = [
            [[k.Variable(zero) for _ in range(tile.vectors)] for _ in range(height)]
            for _ in range(chains)
        ]
        with k.when(self.adds.ne(0)):
            for row, vector, place in self._places(top, height):
                sums[row][vector].value = self.sums[place]
        self._done, length = k.Variable(0), (self.first_step + self.steps) * tile.row_step
        for tap in k.loop(self.taps):
            # Counting up to zero from the rows' ends spares the registers that a limit would take.
            ends = [start + length for start in self._starts(top, height, tap)]
            even = -self.steps if chains == 1 else self.steps % chains - self.steps
            for step in k.loop(-self.steps, even) if chains > 1 else ():
                self._advance(sets[:1], ends, step)
            for step in k.loop(even, 0, chains):
                self._advance(sets, ends, step)
        for row, vector, place in self._places(top, height):
            others = (spare[row][vector].value for spare in spares)
            self.sums[place] = sum(others, sums[row][vector].value)

    def _starts(self, top: k.Integer, height: int, tap: k.Integer) -> list[k.Pointer]:
        product = self.tile.product
        if product.is_interleaved:
            first = self.rows.view(product.dtype) + top * self.tap_stride
            return [first + number * product.depth_per_step for number in range(height)]
        first_pointer = top + tap * self.tap_stride
        return [self.rows.pointer_at(first_pointer + n, product.dtype) for n in range(height)]

    def _advance(self, sets: Sequence[Sums], ends: Sequence[k.Pointer], step: k.Integer) -> None:
        """One step for each set of sums."""
        product, step_bytes = self.tile.product, self.tile.step_bytes
        weights = self.panel + self._done.value * step_bytes
        if len(ends) <= LOW:
            for line in range(0, len(sets) * step_bytes, CACHE_LINE):
                (weights + (_STREAM_AHEAD + line)).prefetch()
        else:
            for _ in range(self.tile.prefetches):
                (self.ahead + self._fetched.value).prefetch()
                self._fetched.value += len(sets) * self.ahead_step
        for number, sums in enumerate(sets):
            rows = [end + (step + number) * self.tile.row_step for end in ends]
            product.step(sums, rows, weights + number * step_bytes)
        self._done.value += len(sets)

    def _places(self, top: k.Integer, height: int) -> Iterator[tuple[int, int, k.Lanes]]:
        lanes = self.tile.lanes
        for row, vector in itertools.product(range(height), range(self.tile.vectors)):
            yield row, vector, k.Lanes((top + row) * self.stride + vector * lanes, lanes)
