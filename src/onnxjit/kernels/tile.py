"""The register tile: the innermost loop of every matrix product and convolution.

It multiplies a few rows, each found through a pointer, by a *panel*: a few vectors' worth of
columns, stored step after step along the depth. Sums go to memory that stays in the L1 cache.
Epilogues read them from there, so one compiled tile serves every kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels.products import Product

CACHE_LINE = 64
_STREAM_AHEAD = 4096
"""How many bytes ahead a tile fetches its own panel, when nothing else can hide the wait."""


class Operands(NamedTuple):
    height: k.Integer
    """Rows past this many may be computed and stored too."""
    rows: k.Pointer
    """A whole tile's worth of valid pointers for each tap."""
    sums: k.Pointer
    sums_stride: k.Integer | None = None
    adds: k.Value | bool = False
    """Whether to continue the sums that are in memory."""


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
    def fitting(target: k.Target, product: Product, columns: Size) -> Tile:
        """The shape that wastes the least on padding and on loads."""
        options = [Tile(target, product, n) for n in range(1, 5 if target.registers > 16 else 3)]
        if not isinstance(columns, int):
            return options[-1]
        return min(options, key=lambda tile: tile._cost(columns))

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
        free = self.target.registers - self.vectors - self.product.spare_registers
        return min(free // per_row, self.product.most_rows, 24 // self.vectors)

    @property
    def step_bytes(self) -> int:
        return self.product.step_bytes(self.width)

    def over(self, rows: k.Integer) -> Iterator[tuple[k.Integer, k.Integer]]:
        """Emit a loop over tiles, giving each one's first row and height."""
        for top in k.loop(0, rows, self.rows):
            yield top, k.smaller(self.rows, rows - top)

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
        height, rows, sums, stride, adds = operands
        k.call(
            _routine(self), height, rows, panel, sums, self.width if stride is None else stride,
            k.as_value(adds).to(k.I64), taps, first_step, steps, *(ahead or Ahead(panel, 0)),
        )  # fmt: skip

    def _cost(self, columns: int) -> float:
        loads_per_product = 1 / self.rows + 1 / self.vectors
        return -(-columns // self.width) * self.width * (1 + max(loads_per_product, 0.4) / 4)


@cache
def _routine(tile: Tile) -> k.Routine:
    product, lanes = tile.product, tile.lanes

    def emit(
        height: int,
        rows: k.Pointer,
        panel: k.Pointer,
        memory: k.Pointer,
        stride: k.Value,
        adds: k.Value,
        taps: k.Value,
        first_step: k.Value,
        steps: k.Value,
        ahead: k.Pointer,
        ahead_step: k.Value,
    ) -> None:
        zero = k.literal(0, product.total, lanes)
        sums = [[k.Variable(zero) for _ in range(tile.vectors)] for _ in range(height)]

        def places() -> Iterator[tuple[k.Variable, k.Lanes]]:
            for row, totals in enumerate(sums):
                for vector, total in enumerate(totals):
                    yield total, k.Lanes(row * stride + vector * lanes, lanes)

        with k.when(adds.ne(0)):
            for total, place in places():
                total.value = memory[place]
        done = k.Variable(0)
        for tap in k.loop(taps):
            # Counting up to zero from the rows' ends spares the registers that a limit would take.
            length = product.depth_per_step
            ends = [
                rows.pointer_at(tap * tile.rows + n, product.dtype) + (first_step + steps) * length
                for n in range(height)
            ]
            for step in k.loop(-steps, 0):
                weights = panel + done.value * tile.step_bytes
                if height <= 2:
                    for line in range(0, tile.step_bytes, CACHE_LINE):
                        (weights + (_STREAM_AHEAD + line)).prefetch()
                else:
                    (ahead + done.value * ahead_step).prefetch()
                product.step(sums, [end + step * length for end in ends], weights)
                done.value += 1
        for total, place in places():
            memory[place] = total.value

    def body(height: k.Value, *arguments: k.Value) -> None:
        heights = sorted({1, *range(tile.rows, 0, -1 if tile.rows <= 6 else -2)})
        for shorter, unrolled in reversed(list(zip([0, *heights], heights, strict=False))):
            with k.when(height > shorter):
                emit(unrolled, *arguments)  # type: ignore[arg-type]
                k.leave()

    data, totals = k.PointerTo(k.U8), k.PointerTo(product.total)
    parameters = [k.I64, data, data, totals, *[k.I64] * 5, data, k.I64]
    return k.define("tile", tile.target, parameters, body)  # type: ignore[arg-type]
