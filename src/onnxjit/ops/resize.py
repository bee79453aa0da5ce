"""Resizing, one axis at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Index, Size
from onnxjit.ops import roles
from onnxjit.ops.arguments import (
    distinct_axes,
    lengths,
    require_attribute,
    require_one_of,
)
from onnxjit.ops.casts import saturating_cast
from onnxjit.ops.interpolation import (
    RADIUS,
    blending_type,
    clamped_index,
    filter_weight,
    is_inside,
)
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_CROP = "tf_crop_and_resize"
# The transformations of the form (place + a / 2) / scale - b / 2, as (a, b).
_HALF_SHIFTS = {
    "asymmetric": (0, 0),
    "half_pixel": (1, 1),
    "half_pixel_symmetric": (1, 1),
    "pytorch_half_pixel": (1, 1),
    "tf_half_pixel_for_nn": (1, 0),
}
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_SIMPLEST = 256
"""Float arithmetic is exact with a scale whose numerator and denominator are no greater."""
_MOST_UNROLLED_TAPS = 4


class _Stretch(NamedTuple):
    """What happens to one axis."""

    axis: int
    size: Size
    length: Size
    scale: Tensor
    ratio: Fraction | None
    """The scale, if it is known and simple."""


@dataclass(frozen=True)
class _Method:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str | None = "round_prefer_floor"
    """None is the rule before opset 11: down when enlarging, up when shrinking."""
    antialias: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0


def _roles(site: roles.Site) -> roles.Roles:
    """Other runtimes blend only the space of images, and some only with channels first."""
    rank, roi = site.outputs[0].rank, site.setting("roi")
    lists = ["scales", "sizes", *["roi"] * (roi is not None and roi.size == 2 * rank)]
    found, mode = roles.resizing(*lists)(site), site.text("mode") or "nearest"
    assert found is not None
    if mode == "nearest":
        return found
    allows_last = rank == 4 and mode != "cubic" and site.integers("antialias") != [1]
    spaces = [{rank - 2, rank - 1}, *[{1, 2}] * allows_last]
    stretched = stretched_axes(site)
    return replace(
        found, allows=lambda order: any({order.index(a) for a in stretched} <= s for s in spaces)
    )


def stretched_axes(site: roles.Site) -> list[int]:
    x, scales, [y] = site.inputs[0], site.setting("scales"), site.outputs
    assert x is not None
    if scales is None or scales.size == 0:
        return [axis for axis in range(x.rank) if x.shape[axis] != y.shape[axis]]
    axes = [axis % x.rank for axis in site.integers("axes") or range(x.rank)]
    known = T.array_of(scales)
    return axes if known is None else [a for a, s in zip(axes, known.flat, strict=True) if s != 1]


@operator("Upsample", since=7, roles=_roles)
def upsample(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_by_scales(x, T.constant(scales, T.F32), mode=mode)


@operator("Upsample", since=9, roles=_roles)
@operator("Resize", since=10, roles=_roles)
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return resize(
        x,
        scales=scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=None,
    )


@operator("Resize", since=11, roles=_roles)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Tensor:
    method = _Method(**attributes)
    transformation = method.coordinate_transformation_mode
    require_one_of("mode", method.mode, ("nearest", *RADIUS))
    require_one_of("nearest_mode", method.nearest_mode or "floor", _ROUNDINGS)
    require_one_of("the transformation", transformation, (*_HALF_SHIFTS, "align_corners", _CROP))
    axes = distinct_axes(axes or range(x.rank), x.rank)
    if sizes is not None and sizes.size != 0:
        stretches = _to_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    else:
        require_attribute(scales is not None, "either scales or sizes must be given")
        assert scales is not None
        stretches = _by_scales(x, axes, scales)
    working = blending_type(x.dtype)
    y, outside = x, T.constant(False)
    # Inner axes are the slowest to gather along, so they go while the tensor is still small.
    for stretch in sorted(stretches, key=lambda stretch: -stretch.axis):
        region = _region(roi, axes, stretch.axis, working) if transformation == _CROP else None
        if region is None and stretch.ratio == 1:
            continue
        if (view := _nearest_view(y, stretch, method)) is not None:
            y = view
            continue
        places = _source_places(stretch, transformation, region, working)
        if method.mode == "nearest":
            y = T.take(
                y, clamped_index(_round(places, stretch, method), stretch.size), stretch.axis
            )
        else:
            y = _blend(T.cast(y, working), places, stretch, method)
        if region is not None:
            outside = outside | _along(~is_inside(places, stretch.size), stretch.axis, x.rank)
    if transformation == _CROP:
        y = T.where(outside, T.cast(T.constant(method.extrapolation_value), y.dtype), y)
    rounds = T.is_integer(x.dtype) and T.is_float(y.dtype)
    return saturating_cast(y, x.dtype) if rounds else T.cast(y, x.dtype)


def _by_scales(x: Tensor, axes: Sequence[int], scales: Tensor) -> list[_Stretch]:
    scales = T.reshape(scales, [len(axes)])
    sizes = [x.shape[axis] for axis in axes]
    known = T.static_value(scales, "scales").tolist() if scales.is_fixed else None
    if known is None:
        scaled = _whole_parts(T.cast(T.from_sizes(sizes), scales.dtype) * scales)
        sensible = T.reduce("min", (scales > 0) & (scales < dims.LARGEST_SIZE), [0])
        valid, *unchanged = T.sizes_of(T.concat([sensible, T.equal(scales, 1)], 0), "the scales")
    else:
        valid = int(all(0 < scale < dims.LARGEST_SIZE for scale in known))
    T.require(valid, "scales must be positive and finite", error=errors.InvalidArgument)
    stretches = []
    for i, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        scale = T.take(scales, T.constant(i), 0)
        if known is not None:
            ratio = _if_simple(Fraction(known[i]))
        else:
            ratio = Fraction(1) if _is_outer(axis, x.rank) and T.assume(unchanged[i]) else None
        if ratio is not None:
            length = size * ratio.numerator // ratio.denominator
        else:
            length = scaled[i] if known is None else _whole_parts(scale * size)[0]
        stretches.append(_Stretch(axis, size, length, scale, ratio))
    return stretches


def _to_sizes(x: Tensor, axes: Sequence[int], sizes: Tensor, policy: str) -> list[_Stretch]:
    require_one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    old = [x.shape[axis] for axis in axes]
    new = list(lengths(T.reshape(sizes, [len(axes)]), "sizes"))
    for i, axis in enumerate(axes):
        if policy == "stretch" and _is_outer(axis, x.rank) and T.assume(dims.equal(old[i], new[i])):
            new[i] = old[i]
    working = blending_type(x.dtype)
    scales = [T.cast(T.from_sizes(n), working) / o for o, n in zip(old, new, strict=True)]
    if policy == "stretch":
        ratios = map(_ratio_between, old, new, strict=True)
        return list(map(_Stretch, axes, old, new, scales, ratios, strict=True))
    scale = functools.reduce(T.minimum if policy == "not_larger" else T.maximum, scales)
    scaled = _whole_parts(T.cast(T.from_sizes(old), working) * scale + 0.5)
    return [_Stretch(*entry, scale, None) for entry in zip(axes, old, scaled, strict=True)]


def _whole_parts(values: Tensor) -> list[Size]:
    whole = T.sizes_of(clamped_index(values, dims.LARGEST_SIZE), "the new sizes")
    return [dims.clamp(length, 0, dims.LARGEST_SIZE) for length in whole]


def _ratio_between(size: Size, length: Size) -> Fraction | None:
    if size == length:
        return Fraction(1)
    if dims.typical(size) <= 0 or dims.typical(length) <= 0:
        return None
    ratio = Fraction(dims.typical(length), dims.typical(size))
    return _if_simple(ratio) if length * ratio.denominator == size * ratio.numerator else None


def _if_simple(ratio: Fraction) -> Fraction | None:
    is_binary = ratio.denominator.bit_count() == 1
    return ratio if is_binary and max(ratio.as_integer_ratio()) <= _SIMPLEST else None


def _is_outer(axis: int, rank: int) -> bool:
    """Whether the axis is usually a batch or channels, and so not resized."""
    return rank > 3 and axis < 2


def _region(
    roi: Tensor | None, axes: Sequence[int], axis: int, dtype: T.DType
) -> tuple[Tensor, Tensor] | None:
    """Where the crop starts and ends, as fractions of the axis; None if it keeps everything."""
    if roi is None or roi.size == 0:
        return None
    ends = T.take(T.reshape(T.cast(roi, dtype), (2, len(axes))), T.constant(axes.index(axis)), 1)
    start, end = (T.take(ends, T.constant(i), 0) for i in range(2))
    return None if (T.uniform_value(start), T.uniform_value(end)) == (0, 1) else (start, end)


def _source_places(
    stretch: _Stretch, transformation: str, region: tuple[Tensor, Tensor] | None, dtype: T.DType
) -> Tensor:
    """Where in the input each element of the output lies."""
    places, scale = T.cast(T.arange(stretch.length), dtype), T.cast(stretch.scale, dtype)
    last, gaps = stretch.size - 1, dims.maximum(stretch.length - 1, 1)
    single = T.from_sizes(dims.at_most(stretch.length, 1), T.BOOL)
    if transformation == "align_corners":
        return places * last / gaps
    if transformation == _CROP:
        start, end = region or (T.constant(0, dtype), T.constant(1, dtype))
        spread = start * last + places * (end - start) * last / gaps
        return T.where(single, 0.5 * (start + end) * last, spread)
    first, second = _HALF_SHIFTS[transformation]
    places = (places + first / 2) / scale - second / 2
    if transformation == "half_pixel_symmetric":
        return places + (stretch.size - stretch.length / scale) * 0.5
    return T.where(single, 0, places) if transformation == "pytorch_half_pixel" else places


def _round(places: Tensor, stretch: _Stretch, method: _Method) -> Tensor:
    match method.nearest_mode:
        case None:
            return T.where(stretch.scale < 1, T.ceil(places), T.floor(places))
        case "round_prefer_floor":
            return T.ceil(places - 0.5)
        case "round_prefer_ceil":
            return T.floor(places + 0.5)
    return T.apply(method.nearest_mode, places)


def _nearest_view(x: Tensor, stretch: _Stretch, method: _Method) -> Tensor | None:
    """`_source_places` and `_round` in integers, if they give the same."""
    transformation, axis = method.coordinate_transformation_mode, stretch.axis
    if method.mode != "nearest" or stretch.ratio is None or transformation not in _HALF_SHIFTS:
        return None
    up, down = stretch.ratio.as_integer_ratio()
    if transformation in ("half_pixel_symmetric", "pytorch_half_pixel") and down != 1:
        return None
    first, second = _HALF_SHIFTS[transformation]
    rounding = method.nearest_mode or ("ceil" if up < down else "floor")
    nudge = dict(zip(_ROUNDINGS, (up - 1, up, 0, 2 * up - 1), strict=True))[rounding]

    def reads(index: Index) -> Index:
        place = ((2 * index[axis] + first) * down - second * up + nudge) // (2 * up)
        return (*index[:axis], dims.clamp(place, 0, stretch.size - 1), *index[axis + 1 :])

    return T.remap(x, (*x.shape[:axis], stretch.length, *x.shape[axis + 1 :]), reads)


def _blend(x: Tensor, places: Tensor, stretch: _Stretch, method: _Method) -> Tensor:
    """Weighted sums of the neighbours of `places`."""
    axis, radius = stretch.axis, RADIUS[method.mode]
    squeeze = T.cast(T.minimum(stretch.scale, 1), x.dtype) if method.antialias else None
    reach: Size = radius
    if squeeze is not None and stretch.length != 0:
        reach = dims.maximum(_whole_parts(T.ceil(radius / squeeze))[0], 1)
    offsets = T.cast(T.arange(2 * reach) + (1 - reach), x.dtype)
    neighbours = T.floor(places) + T.unsqueeze(offsets, 1)
    distances = neighbours - places if squeeze is None else (neighbours - places) * squeeze
    weights = filter_weight(method.mode, distances, method.cubic_coeff_a)
    if method.exclude_outside:
        weights = T.where(is_inside(neighbours, stretch.size), weights, 0)
    if method.exclude_outside or method.antialias:
        total = T.reduce("add", weights, [0])
        weights = weights / T.where(T.equal(total, 0), 1, total)
    indices = clamped_index(neighbours, stretch.size)

    def weighted(indices: Tensor, weights: Tensor) -> Tensor:
        return T.take(x, indices, axis) * _along(weights, axis, x.rank)

    if isinstance(reach, int) and 2 * reach <= _MOST_UNROLLED_TAPS:
        taps = [T.constant(tap) for tap in range(2 * reach)]
        terms = (weighted(T.take(indices, tap, 0), T.take(weights, tap, 0)) for tap in taps)
        return functools.reduce(Tensor.__add__, terms)
    return T.reduce("add", weighted(indices, weights), [axis], keepdims=False)


def _along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x`, made to broadcast so that its last axis meets `axis`."""
    return T.reshape(x, (*x.shape, *[1] * (rank - axis - 1)))
