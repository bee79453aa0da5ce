"""Pooling regions of interest into grids of bins.

Work is laid out as [regions, channels, bin rows, bin columns, sample rows, sample columns].
Every bin gets as many samples as the largest one needs, and ignores the surplus.
"""

import math
from collections.abc import Sequence

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import lengths, require_one_of, require_rank, require_shape
from onnxjit.ops.interpolation import Tap, clamped_index, interpolate, is_inside, taps_around
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.ops.windows import per_axis
from onnxjit.tensor import Tensor

_RANK, _BINS, _SAMPLES = 6, (2, 3), (4, 5)
_MOST_SAMPLES = 2**20


@operator("RoiAlign", since=10)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int = 16,
) -> Tensor:
    shift = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    require_one_of("coordinate_transformation_mode", shift, ("half_pixel", "output_half_pixel"))
    require_one_of("mode", mode, ("avg", "max"))
    require_rank(x, 4, "X")
    bins = per_axis("the output's height and width", [output_height, output_width], 2, 1)
    corners = T.promote(require_shape(rois, (images.size, 4), "the regions")) * spatial_scale
    axes, counts, samples = [], [], []
    wanted = inside = T.constant(True)
    for axis, size in enumerate(x.shape[2:]):
        start, end = _ends(corners - 0.5 if shift == "half_pixel" else corners, axis)
        step = (end - start if shift == "half_pixel" else T.maximum(end - start, 1)) / bins[axis]
        count = T.constant(sampling_ratio, step.dtype) if sampling_ratio > 0 else T.ceil(step)
        length = sampling_ratio if sampling_ratio > 0 else _greatest(count, _MOST_SAMPLES)
        sample = _counting(length, _SAMPLES[axis], step.dtype)
        bin_start = start + _counting(bins[axis], _BINS[axis], step.dtype) * step
        place = bin_start + (sample + 0.5) * step / count
        wanted, inside = wanted & (sample < count), inside & (place >= -1) & (place <= size)
        axes.append(taps_around(T.clip(place, 0, size - 1), "linear"))
        counts.append(T.maximum(count, 1))
        samples.append(length)
    shape = (images.size, x.shape[1], *bins, *samples)
    combine = T.maximum if mode == "max" else Tensor.__add__
    values = interpolate(T.promote(x), shape, [_per_region(images), 1], axes, combine=combine)
    if mode == "max":
        y = _greatest_or_zero(T.where(inside, values, 0), wanted)
    else:
        y = T.reduce("add", T.where(wanted & inside, values, 0), _SAMPLES) / (counts[0] * counts[1])
    return T.cast(T.squeeze(y, *_SAMPLES), x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    require_rank(x, 4, "X")
    require_rank(rois, 2, "the regions")
    bins = per_axis("pooled_shape", pooled_shape, 2, 1)
    rois = T.promote(require_shape(rois, (rois.shape[0], 5), "the regions"))
    scaled = T.narrow(rois, 1, 1, 4) * spatial_scale
    corners = T.where(scaled < 0, T.ceil(scaled - 0.5), T.floor(scaled + 0.5))
    indices, samples, wanted = [], [], T.constant(True)
    for axis, size in enumerate(x.shape[2:]):
        start, end = _ends(corners, axis)
        step = T.maximum(end - start + 1, 1) / bins[axis]
        number = _counting(bins[axis], _BINS[axis], step.dtype)
        first = T.clip(start + T.floor(number * step), 0, size)
        stop = T.clip(start + T.ceil((number + 1) * step), 0, size)
        samples.append(_greatest(stop - first, size))
        place = first + _counting(samples[-1], _SAMPLES[axis], step.dtype)
        indices.append(clamped_index(place, size))
        wanted = wanted & (place < stop)
    images = _per_region(clamped_index(T.narrow(rois, 1, 0, 1), dims.LARGEST_SIZE))
    values = T.gather(x, (rois.shape[0], x.shape[1], *bins, *samples), [images, 1, *indices])
    return T.squeeze(_greatest_or_zero(values, wanted), *_SAMPLES)


@operator("CropAndResize", domain=MICROSOFT)
def crop_and_resize(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    size: Tensor,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """TensorFlow's: regions are (top, left, bottom, right), from 0 to 1 between corner pixels."""
    require_one_of("mode", mode, ("bilinear", "nearest"))
    require_rank(x, 4, "X")
    bins = lengths(require_shape(size, [2], "crop_size"), "crop_size")
    corners = T.promote(require_shape(rois, (images.size, 4), "the regions"))
    axes, inside = [], T.constant(True)
    for axis, (pixels, count) in enumerate(zip(x.shape[2:], bins, strict=True)):
        start, end = _ends(corners, 1 - axis)
        number = _counting(count, _BINS[axis], corners.dtype)
        last, gaps = (T.cast(T.from_sizes(n - 1), corners.dtype) for n in (pixels, count))
        place = start * last + number * ((end - start) * last / gaps)
        place = T.where(T.equal(number, gaps), end * last, place)
        place = T.where(gaps > 0, place, (start + end) * 0.5 * last)
        inside = inside & is_inside(place, pixels)
        nearest = [Tap(T.floor(place + 0.5), None)]
        axes.append(nearest if mode == "nearest" else taps_around(place, "linear"))
    shape = (images.size, x.shape[1], *bins, 1, 1)
    values = interpolate(T.promote(x), shape, [_per_region(images), 1], axes)
    return T.demote(T.squeeze(T.where(inside, values, extrapolation_value), *_SAMPLES), x.dtype)


def _ends(corners: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Where regions given as (left, top, right, bottom) start and end along rows or columns."""
    start, end = (_per_region(T.narrow(corners, 1, first - axis, 1)) for first in (1, 3))
    return start, end


def _per_region(values: Tensor) -> Tensor:
    return T.reshape(values, (values.size, *[1] * (_RANK - 1)))


def _counting(count: Size, axis: int, dtype: T.DType) -> Tensor:
    return T.cast(T.positions([count] * _RANK, axis), dtype)


def _greatest(counts: Tensor, most: Size) -> Size:
    return T.measure(clamped_index(T.reduce("fmax", counts, range(_RANK)), most + 1), most)


def _greatest_or_zero(values: Tensor, wanted: Tensor) -> Tensor:
    greatest = T.reduce("max", T.where(wanted, values, -math.inf), _SAMPLES)
    return T.where(T.reduce("max", wanted, _SAMPLES), greatest, 0)
