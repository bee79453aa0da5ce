"""Copying where the source is dense along one loop and the destination along another."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.kernels.expr import Expr, Store
from onnxjit.kernels.point import Point

Span = tuple[Symbol, k.Integer, k.Integer]
"""A loop, and where to start and stop it. It starts at a multiple of the target's lanes."""


def copy_transposed(
    point: Point, value: Expr, read: Span, written: Span, write: Callable[[Point, k.Value], None]
) -> None:
    """Evaluate `value` in vectors along `read`, and `write` it in vectors along `written`."""
    side = k.current_target().lanes
    square = k.stack(value.dtype, side * side)
    (across, *across_range), (down, *down_range) = read, written
    for left in k.loop(*across_range, side):  # type: ignore[call-arg]
        right = k.smaller(left + side, across_range[1])
        for top in k.loop(*down_range, side):  # type: ignore[call-arg]
            bottom = k.smaller(top + side, down_range[1])
            for row in k.loop(top, bottom):
                for here in point.at({down: row}).between(across, left, right, side):
                    place = (row - top) * side + (here.lanes.start - left)
                    square[k.Lanes(place, here.lanes.width)] = here.value(value)
            k.call(_transpose_square(k.current_target(), value.dtype), square)
            for column in k.loop(left, right):
                for here in point.at({across: column}).between(down, top, bottom, side):
                    place = (column - left) * side + (here.lanes.start - top)
                    write(here, square[k.Lanes(place, here.lanes.width)])


def interleave(point: Point, store: Store, read: Span, plane: Symbol) -> None:
    """Evaluate a vector along `read` for each of up to four planes, and store them woven."""
    count = plane.high + 1
    buffer = point.job.buffer(store.slot, store.value.dtype)
    for here in point.between(*read, k.current_target().lanes):
        planes, width, mask = (
            [here.at({plane: n}) for n in range(count)],
            here.lanes.width,
            here.lanes.mask,
        )
        values = [each.value(store.value).spread(width) for each in planes]
        if width == 1:
            for each, value in zip(planes, values, strict=True):
                each.store(store, value)
            continue
        a, b, c, d = (values * 2)[:4]
        front, back = k.shuffle(a, b, range(2 * width)), k.shuffle(c, d, range(2 * width))
        woven = k.shuffle(
            front, back, (n * width + lane for lane in range(width) for n in range(count))
        )
        if mask is not None:
            mask = k.shuffle(mask, mask, (lane for lane in range(width) for _ in range(count)))
        buffer[k.Lanes(planes[0].size(store.offset), count * width, mask)] = woven


@cache
def _transpose_square(target: k.Target, dtype: k.DType) -> k.Routine:
    side = target.lanes
    rows = [k.Lanes(row * side, side) for row in range(side)]

    def body(square: k.Pointer) -> None:
        for lanes, column in zip(rows, k.transpose([square[row] for row in rows]), strict=True):
            square[lanes] = column

    return k.define("transpose", target, [k.PointerTo(k.U8 if dtype == k.BOOL else dtype)], body)
