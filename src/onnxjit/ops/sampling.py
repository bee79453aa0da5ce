"""Reading images at fractional places that are data."""

from collections.abc import Sequence
from typing import Any

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import (
    in_float32,
    require_attribute,
    require_one_of,
    require_rank,
    require_shape,
)
from onnxjit.ops.convolution import conv, kernel_of
from onnxjit.ops.interpolation import blending_type, interpolate, taps_around
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.ops.windows import slides_over, space_of
from onnxjit.tensor import Tensor

_OLD_MODE_NAMES = {"bilinear": "linear", "bicubic": "cubic"}


@operator("GridSample", domain=MICROSOFT)
@operator("GridSample", since=16)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode, space = _OLD_MODE_NAMES.get(mode, mode), space_of(x)
    require_one_of("mode", mode, ("nearest", "linear", "cubic"))
    require_one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require_rank(grid, x.rank, "the grid")
    grid = require_shape(grid, (x.shape[0], *grid.shape[1:-1], len(space)), "the grid")
    values = x if mode == "nearest" else T.cast(x, blending_type(x.dtype))
    grid = T.cast(grid, T.computed(grid.dtype) if mode == "nearest" else values.dtype)
    axes = []
    for axis, size in enumerate(space):
        # The grid lists the innermost axis first, and runs from -1 to 1.
        doubled = T.unsqueeze(T.take(grid, T.constant(-1 - axis), -1), 1) + 1
        place = doubled * 0.5 * (size - 1) if align_corners else (doubled * size - 1) * 0.5
        taps = taps_around(place, mode)
        if padding_mode == "reflection":
            taps = [t._replace(place=_reflect(t.place, size, bool(align_corners))) for t in taps]
        axes.append(taps)
    shape = (*x.shape[:2], *grid.shape[1:-1])
    y = interpolate(values, shape, [0, 1], axes, zero_outside=padding_mode == "zeros")
    return T.cast(y, x.dtype)


@operator("DeformConv", since=19)
@in_float32
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    **window: Any,
) -> Tensor:
    """Each tap's samples become channels of their own, for a convolution with a kernel of 1."""
    require_attribute(offset_group > 0, f"offset_group must be positive, not {offset_group}")
    space, kernel = space_of(x), kernel_of(weights, kernel_shape)
    slides = slides_over(space, kernel, **window)
    (batch, channels), rank, taps = x.shape[:2], len(space), dims.product(kernel)
    stops, depth = [slide.stops for slide in slides], channels // offset_group
    shape = (batch, offset_group, depth, *kernel, *stops)
    shared = (batch, offset_group, 1, *kernel, *stops)
    offsets = require_shape(offsets, (batch, offset_group * taps * rank, *stops), "the offsets")
    offsets = T.reshape(offsets, (batch, offset_group * taps, rank, *stops))
    axes = []
    for axis, slide in enumerate(slides):
        tap, stop = T.positions(shape, 3 + axis), T.positions(shape, 3 + rank + axis)
        regular = T.cast(stop * slide.stride + tap * slide.dilation - slide.before, x.dtype)
        shift = T.reshape(T.take(offsets, T.constant(axis), 2), shared)
        axes.append(taps_around(regular + shift, "linear"))
    grouped = T.reshape(x, (batch, offset_group, depth, *space))
    samples = interpolate(grouped, shape, [0, 1, 2], axes, zero_outside=True)
    if mask is not None:
        mask = require_shape(mask, (batch, offset_group * taps, *stops), "the mask")
        samples = samples * T.reshape(mask, shared)
    flat_weights = T.reshape(weights, (weights.shape[0], weights.shape[1] * taps, *[1] * rank))
    return conv(
        T.reshape(samples, (batch, channels * taps, *stops)), flat_weights, bias, group=group
    )


def _reflect(place: Tensor, size: Size, at_centers: bool) -> Tensor:
    """Fold places into an axis, between mirrors at the centers or the edges of its end pixels."""
    margin, period = (0, dims.maximum(2 * size - 2, 1)) if at_centers else (0.5, 2 * size)
    distance = place + margin
    return abs(distance - T.rint(distance / period) * period) - margin
