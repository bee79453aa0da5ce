"""Copying where the source is dense along one loop and the destination along another."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels.expr import Expr, Load, Store
from onnxjit.kernels.point import Point

Span = tuple[Symbol, k.Integer, k.Integer]
"""A loop, and where to start and stop it. It starts at a multiple of the target's lanes."""


def copy_transposed(
    point: Point,
    value: Expr,
    read: Span,
    written: Span,
    write: Callable[[Point, k.Value], None],
    place: tuple[k.Pointer, Size],
) -> None:
    """Evaluate `value` in vectors along `read`, and `write` it in vectors along `written`.

    `place` is where `write` puts it. Whole squares go there, and come from memory, with no stop.
    """
    side, (buffer, offset) = k.current_target().lanes, place
    square, transpose = (
        k.stack(value.dtype, side * side),
        _transposer(k.current_target(), value.dtype),
    )
    (across, *across_range), (down, *down_range) = read, written
    source_stride = _row_stride(value.offset, across, down) if isinstance(value, Load) else None
    result_stride = _row_stride(offset, down, across)
    for left in k.loop(*across_range, side):  # type: ignore[call-arg]
        right = k.smaller(left + side, across_range[1])
        for top in k.loop(*down_range, side):  # type: ignore[call-arg]
            bottom = k.smaller(top + side, down_range[1])
            corner, is_whole = (
                point.at({across: left, down: top}),
                k.as_value(right - left + bottom - top).eq(2 * side),
            )
            ends: list[tuple[k.Pointer, k.Integer]] = [(square, side), (square, side)]
            for number, stride in enumerate((source_stride, result_stride)):
                if stride is not None:
                    start = (
                        corner.address(value)
                        if number == 0 and isinstance(value, Load)
                        else buffer + corner.size(offset)
                    )
                    ends[number] = (
                        k.select_pointer(is_whole, start, square),
                        k.select(is_whole, k.as_value(corner.size(stride)), side),
                    )
            with k.when(source_stride is None or ~is_whole):
                for row in k.loop(top, bottom):
                    for here in point.at({down: row}).between(across, left, right, side):
                        square[
                            k.Lanes(
                                (row - top) * side + (here.lanes.start - left), here.lanes.width
                            )
                        ] = here.value(value)
            k.call(transpose, *ends[0], *ends[1])
            with k.when(result_stride is None or ~is_whole):
                for column in k.loop(left, right):
                    for here in point.at({across: column}).between(down, top, bottom, side):
                        write(
                            here,
                            square[
                                k.Lanes(
                                    (column - left) * side + (here.lanes.start - top),
                                    here.lanes.width,
                                )
                            ],
                        )


def _row_stride(offset: Size, dense: Symbol, other: Symbol) -> Size | None:
    return dims.stride_along(offset, other) if dims.stride_along(offset, dense) == 1 else None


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
def _transposer(target: k.Target, dtype: k.DType) -> k.Routine:
    side = target.lanes

    def body(source: k.Pointer, source_stride: k.Value, result: k.Pointer, stride: k.Value) -> None:
        rows = [source[k.Lanes(row * source_stride, side)] for row in range(side)]
        for row, column in enumerate(k.transpose(rows)):
            result[k.Lanes(row * stride, side)] = column

    return k.define(
        "transpose", target, [k.PointerTo(k.U8 if dtype == k.BOOL else dtype), k.I64] * 2, body
    )
