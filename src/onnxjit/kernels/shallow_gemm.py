"""A matrix product of little depth, whose epilogue takes the sums straight from the registers.

Storing and loading them would add up to a third to its time. In return it compiles its own tile.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.panels import Packed
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import Product

_MOST_DEPTH = 192
_LEAST_ROWS = 192


@dataclass(frozen=True)
class ShallowGemm(Gemm):
    @staticmethod
    def can_replace(gemm: Gemm) -> bool:
        depth, epilogue = gemm.tap.extent * gemm.depth.extent, gemm.epilogue
        columns = epilogue.column.extent
        return (
            gemm.tile.product == Product(k.F32)
            and isinstance(gemm.right, Packed)
            and depth in range(1, _MOST_DEPTH + 1)
            and gemm._is_resident
            and dims.typical(epilogue.row.extent) >= _LEAST_ROWS
            and isinstance(columns, int)
            and (columns % gemm.tile.width == 0 or gemm.tile.target.has_masks)
            and epilogue.is_light
        )

    def _run_panel(
        self,
        point: Point,
        panel: k.Integer,
        block: tuple[k.Integer, k.Integer],
        start: k.Integer,
        stop: k.Integer,
    ) -> None:
        job, tile, (top, bottom) = point.job, self.tile, block
        taps, steps = job.size(self.tap.extent), job.size(self._steps)
        assert isinstance(self.right, Packed)
        weights = self.right.at(job, tile, self._steps_before(point, panel, taps * steps))
        for first in k.loop(start * tile.rows, stop * tile.rows, tile.rows):
            sums = tile.zeros(tile.rows)
            for tap in k.loop(taps):
                pointers = self._table(job) + (tap * self._places + first)
                rows = [pointers.pointer_at(number, k.F32) for number in range(tile.rows)]
                for step in k.loop(steps):
                    columns = weights + (tap * steps + step) * tile.step_bytes
                    tile.product.step(sums, [row + step for row in rows], columns)
            # Past the end, the table repeats the last row.
            numbers = [k.smaller(top + first + n, bottom - 1) for n in range(tile.rows)]
            for count in self._columns_in(panel):
                self.epilogue.emit_from_registers(point, sums, numbers, panel * tile.width, count)

    def _columns_in(self, panel: k.Integer) -> Iterator[int]:
        """Emit a branch for a last panel that is not full."""
        full_panels, rest = divmod(dims.typical(self.epilogue.column.extent), self.tile.width)
        is_full = k.as_value(panel) < full_panels if full_panels and rest else not rest
        return (self.tile.width if holds else rest for holds in k.both_ways(is_full))
