"""Copying where the source is dense along one loop and the destination along another."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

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
    side = k.current_target().lanes
    square = k.stack(value.dtype, side * side)
    (across, *across_range), (down, *down_range) = read, written
    source = _in_rows(_place_of(point, value), across, down) if isinstance(value, Load) else None
    result = _in_rows(place, down, across)

    def rows_of(
        rows: _Rows | None, corner: Point, is_whole: k.Value
    ) -> tuple[k.Pointer, k.Integer]:
        """Where a square starts, and its stride. A part of one passes through the stack."""
        if rows is None:
            return square, side
        start = k.select_pointer(is_whole, rows.buffer + corner.size(rows.offset), square)
        return start, k.select(is_whole, k.as_value(corner.size(rows.stride)), side)

    def in_square(row: k.Integer, here: Point, first: k.Integer) -> k.Lanes:
        return k.Lanes(row * side + (here.lanes.start - first), here.lanes.width)

    for left in k.loop(*across_range, side):  # type: ignore[call-arg]
        right = k.smaller(left + side, across_range[1])
        for top in k.loop(*down_range, side):  # type: ignore[call-arg]
            bottom = k.smaller(top + side, down_range[1])
            corner = point.at({across: left, down: top})
            is_whole = k.as_value(right - left + bottom - top).eq(2 * side)
            with k.when(source is None or ~is_whole):
                for row in k.loop(top, bottom):
                    for here in point.at({down: row}).between(across, left, right, side):
                        square[in_square(row - top, here, left)] = here.value(value)
            ends = *rows_of(source, corner, is_whole), *rows_of(result, corner, is_whole)
            k.call(_transposer(k.current_target(), value.dtype), *ends)
            with k.when(result is None or ~is_whole):
                for column in k.loop(left, right):
                    for here in point.at({across: column}).between(down, top, bottom, side):
                        write(here, square[in_square(column - left, here, top)])


class _Rows(NamedTuple):
    buffer: k.Pointer
    offset: Size
    stride: Size


def _place_of(point: Point, load: Load) -> tuple[k.Pointer, Size]:
    return point.job.buffer(load.slot, load.dtype), load.offset


def _in_rows(place: tuple[k.Pointer, Size], dense: Symbol, other: Symbol) -> _Rows | None:
    """If the place is dense along one loop, and evenly spaced along the other."""
    buffer, offset = place
    stride = dims.stride_along(offset, other)
    is_dense = dims.stride_along(offset, dense) == 1
    return _Rows(buffer, offset, stride) if is_dense and stride is not None else None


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
