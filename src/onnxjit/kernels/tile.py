"""The register tile: the innermost loop of every matrix product and convolution.

It multiplies a few rows, each found through a pointer, by a *panel*: a few vectors' worth of
columns, stored step after step along the depth. Sums go to memory that stays in the L1 cache.
Epilogues read them from there, so one compiled tile serves every kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.tensor import Array

_MOST_ROW_POINTERS = 12


@dataclass(frozen=True)
class Product:
    """How one step along the depth is stored and multiplied. This one is plain arithmetic."""

    dtype: k.DType
    """Of the rows and of the panels."""

    @property
    def total(self) -> k.DType:
        return self.dtype

    @property
    def depth_per_step(self) -> int:
        return 1

    @property
    def spare_registers(self) -> int:
        return 1

    def step_bytes(self, width: int) -> int:
        return width * self.depth_per_step * self.dtype.itemsize

    def pack(self, weights: Array, width: int) -> Array:
        """[groups, depth, columns] as [groups, panels, steps, ...]."""
        groups, depth, columns = weights.shape
        packed = np.zeros((groups, -(-columns // width), depth, width), self.dtype)
        for panel, start in enumerate(range(0, columns, width)):
            packed[:, panel, :, : columns - start] = weights[:, :, start : start + width]
        steps = packed.reshape(groups, -1, depth // self.depth_per_step, self.depth_per_step, width)
        return steps.swapaxes(-1, -2)

    def step(
        self, sums: Sequence[Sequence[k.Variable]], rows: Sequence[k.Pointer], panel: k.Pointer
    ) -> None:
        """Add one step's products to the sums. The pointers are already at that step."""
        lanes = sums[0][0].lanes
        columns = [self.load_columns(panel, vector, lanes) for vector in range(len(sums[0]))]
        for row, row_sums in zip(rows, sums, strict=True):
            factor = self.load_factor(row, lanes)
            for total, column in zip(row_sums, columns, strict=True):
                total.value = self.multiply_add(factor, column, total.value)

    def load_columns(self, panel: k.Pointer, vector: int, lanes: int) -> k.Value:
        return panel.view(self.dtype)[k.Lanes(vector * lanes, lanes)]

    def load_factor(self, row: k.Pointer, lanes: int) -> k.Value:
        return row[0].spread(lanes)

    def multiply_add(self, factor: k.Value, columns: k.Value, total: k.Value) -> k.Value:
        return k.fma(factor, columns, total)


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
        return min(free // per_row, _MOST_ROW_POINTERS, 24 // self.vectors)

    @property
    def step_bytes(self) -> int:
        return self.product.step_bytes(self.width)

    def multiply(
        self,
        height: k.Integer,
        rows: k.Pointer,
        panel: k.Pointer,
        sums: k.Pointer,
        steps: k.Integer,
        *,
        sums_stride: k.Integer | None = None,
        taps: k.Integer = 1,
        first_step: k.Integer = 0,
        adds: k.Value | bool = False,
        ahead: tuple[k.Pointer, k.Integer] | None = None,
    ) -> None:
        """Multiply `height` rows by `taps` × `steps` steps of a panel, both at least 1.

        `rows` holds `self.rows` valid pointers for each tap; rows past `height` may be computed
        and stored too. `adds` continues the sums in memory. `ahead` is where to prefetch, and by
        how many bytes to move on in each step.
        """
        stride = self.width if sums_stride is None else sums_stride
        prefetch = ahead or (panel, 0)
        add = k.as_value(adds).to(k.I64)
        k.call(
            _routine(self),
            height,
            rows,
            panel,
            sums,
            stride,
            taps,
            first_step,
            steps,
            add,
            *prefetch,
        )

    def _cost(self, columns: int) -> float:
        loads_per_product = 1 / self.rows + 1 / self.vectors
        return dims.typical(dims.round_up(columns, self.width)) * (
            1 + max(loads_per_product, 0.4) / 4
        )


@cache
def _routine(tile: Tile) -> k.Routine:
    product, lanes = tile.product, tile.lanes

    def emit(
        height: int,
        rows: k.Pointer,
        panel: k.Pointer,
        memory: k.Pointer,
        stride: k.Value,
        taps: k.Value,
        first_step: k.Value,
        steps: k.Value,
        adds: k.Value,
        ahead: k.Pointer,
        ahead_step: k.Value,
    ) -> None:
        sums = [
            [k.Variable(k.literal(0, product.total, lanes)) for _ in range(tile.vectors)]
            for _ in range(height)
        ]

        def places() -> list[tuple[k.Variable, k.Lanes]]:
            return [
                (total, k.Lanes(row * stride + vector * lanes, lanes))
                for row, totals in enumerate(sums)
                for vector, total in enumerate(totals)
            ]

        with k.when(adds.ne(0)):
            for total, place in places():
                total.value = memory[place]
        done = k.Variable(0)
        for tap in k.loop(taps):
            starts = [
                rows.pointer_at(tap * tile.rows + row, product.dtype) for row in range(height)
            ]
            for step in k.loop(first_step, first_step + steps):
                (ahead + done.value * ahead_step).prefetch()
                here = [start + step * product.depth_per_step for start in starts]
                product.step(sums, here, panel + done.value * tile.step_bytes)
                done.value += 1
        for total, place in places():
            memory[place] = total.value

    def body(height: k.Value, *arguments: k.Value) -> None:
        heights = [
            n
            for n in range(1, tile.rows + 1)
            if tile.rows <= 6 or n <= 2 or n % 2 == 0 or n == tile.rows
        ]
        for shorter, unrolled in reversed(list(zip([0, *heights], heights, strict=False))):
            with k.when(height > shorter):
                emit(unrolled, *arguments)  # type: ignore[arg-type]
                k.leave()

    data, totals = k.PointerTo(k.U8), k.PointerTo(product.total)
    return k.define(
        "tile", tile.target, [k.I64, data, data, totals, *[k.I64] * 5, data, k.I64], body
    )
