"""What becomes of each finished sum of a product."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point, wide_vector
from onnxjit.kernels.tile import Tile


@dataclass(frozen=True)
class Epilogue:
    row: Symbol
    column: Symbol
    total: E.Given
    store: E.Store

    def emit(
        self,
        point: Point,
        sums: k.Pointer,
        tile: Tile,
        first_row: k.Integer,
        height: k.Integer,
        first_column: k.Integer,
    ) -> None:
        for columns in self.across(point, tile, first_column):
            columns.hoist(self.store.value, [self.row])
            place = sums + (columns.lanes.start - first_column)
            for row in k.loop(height):
                self.finish(columns.at({self.row: first_row + row}), place + row * tile.width)

    def across(self, point: Point, tile: Tile, first_column: k.Integer) -> Iterator[Point]:
        """Emit a loop over the columns of a panel."""
        stop = k.smaller(first_column + tile.width, point.job.size(self.column.extent))
        width = wide_vector(self.column, self.store.value, self.store.offset, within=tile.width)
        return point.between(
            self.column, first_column, stop, width if tile.width % width == 0 else tile.lanes
        )

    def finish(self, point: Point, sums: k.Pointer) -> None:
        point.give(self.total, sums[k.Lanes(0, point.lanes.width)])
        point.store(self.store)
