"""Products with fewer multiplications, for CPUs whose adders idle beside their multipliers.

Winograd's inner product (1968) *crosses* two neighbouring terms, and multiplies once:

    a₀w₀ + a₁w₁ = (a₀ + w₁)(w₀ + a₁) − a₀a₁ − w₀w₁

The *surplus* terms on the right belong to a row or to a column alone, so each is summed only once.
`balance` sees to it that they cost no accuracy.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.kernels.products import Product, Sums

SIGNS = 1, 0, -1, 0
"""Of the surplus, for each pair of terms in a step, so that like ones cancel. 0 is not crossed."""
STEP = 2 * len(SIGNS)


@dataclass(frozen=True)
class Crossed(Product):
    """Half of the terms are crossed, which keeps both kinds of unit busy."""

    spare_registers = 4
    held_columns = 2
    is_interleaved = True

    @property
    def depth_per_step(self) -> int:
        return STEP

    def step(self, sums: Sums, rows: Sequence[k.Pointer], panel: k.Pointer) -> None:
        vectors, lanes = len(sums[0]), sums[0][0].lanes

        # Loads with both an index and a long offset slow the decoder down.
        panel, first = (panel + 128).in_register() + -128, rows[0].in_register()
        rows = [first + number * STEP for number in range(len(rows))]

        def weights(depth: int) -> list[k.Value]:
            starts = range(depth * vectors * lanes, (depth + 1) * vectors * lanes, lanes)
            return [panel.view(k.F32)[k.Lanes(start, lanes)] for start in starts]

        def add(row: int, column: int, left: k.Value, right: k.Value) -> None:
            total = sums[row][column]
            total.value = k.in_register(k.fma(left, right, total.value), row * vectors + column)

        def cross(depth: int, sign: int) -> None:
            pairs = list(zip(weights(depth), weights(depth + 1), strict=True))
            for number, row in enumerate(rows):
                a0, a1 = row[depth].spread(lanes), row[depth + 1].spread(lanes)
                for column, (w0, w1) in enumerate(pairs):
                    add(number, column, *((a0 + w1, w0 + a1) if sign > 0 else (a0 - w1, w0 - a1)))

        def multiply(depth: int) -> None:
            columns = weights(depth)
            for number, row in enumerate(rows):
                factor = row[depth].spread(lanes)
                for column, weight in enumerate(columns):
                    add(number, column, factor, weight)

        for number, total in enumerate(itertools.chain(*sums)):
            total.value = k.in_register(total.value, number)
        for depth, sign in zip(range(0, STEP, 2), SIGNS, strict=True):
            if sign:
                cross(depth, sign)
            else:
                multiply(depth)
                multiply(depth + 1)
