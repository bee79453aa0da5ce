"""Packing panels from a matrix that is computed at run time."""

from __future__ import annotations

from onnxjit import jit as k
from onnxjit.kernels import strides
from onnxjit.kernels.expr import Expr
from onnxjit.kernels.point import Point
from onnxjit.kernels.transposed import Span, copy_transposed


def pack_panel(
    point: Point, matrix: Expr, depth: Span, columns: Span, panel: k.Pointer, width: int
) -> None:
    """Fill a panel `width` wide. Columns past the span keep whatever they held."""

    def write(here: Point, value: k.Value) -> None:
        row, column = here.size(depth[0]) - depth[1], here.lanes.start - columns[1]
        panel[here.lanes.at(row * width + column)] = value

    point.hoist(matrix, [depth[0], columns[0]])
    lanes = k.current_target().lanes
    if (
        strides.densest(strides.main_strides(matrix, [columns[0], depth[0]])) is depth[0]
        and width % lanes == 0
    ):
        copy_transposed(point, matrix, depth, columns, write)
        return
    for row in k.loop(depth[1], depth[2]):
        for here in point.at({depth[0]: row}).between(
            *columns, lanes if width % lanes == 0 else lanes // 2
        ):
            write(here, here.value(matrix))
