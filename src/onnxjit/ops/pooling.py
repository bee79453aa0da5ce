"""Pooling: a reduction over a view of windows. See `slides_over` for the `window` attributes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_attribute
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import Slide, slides_over, space_of, windows
from onnxjit.tensor import Tensor
from onnxjit.tensor.reduction import identity


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    storage_order: int = 0,
    output_count: int = 1,
    **window: Any,
) -> list[Tensor]:
    slides = slides_over(space_of(x), kernel_shape, **window)
    greatest = _pool("max", x, slides)
    if output_count == 1:
        return [greatest]
    nowhere = identity("min", T.I64)
    candidates = windows(x, slides, identity("max", x.dtype))
    taps = range(x.rank, candidates.rank)
    wins = T.equal(candidates, T.unsqueeze(greatest, *taps)) | T.is_nan(candidates)
    places = windows(T.reshape(T.arange(x.size), x.shape), slides, nowhere)
    first = T.reduce("min", T.where(wins, places, nowhere), taps, keepdims=False)
    return [greatest, _column_major(first, space_of(x)) if storage_order else first]


@operator("AveragePool")
def average_pool(
    x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Any
) -> Tensor:
    slides = slides_over(space_of(x), kernel_shape, **window)
    counts = [_taps_counted(slide, bool(count_include_pad)) for slide in slides]
    divisor = functools.reduce(lambda outer, inner: T.unsqueeze(outer, -1) * inner, counts)
    return _pool("add", x, slides) / T.cast(divisor, x.dtype)


@operator("LpPool", since=2)
def lp_pool(x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **window: Any) -> Tensor:
    slides = slides_over(space_of(x), kernel_shape, **window)
    return _root(_pool("add", _magnitude_to_power(x, p), slides), p, x.dtype)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return T.reduce("max", x, range(2, x.rank))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return T.mean(x, range(2, x.rank))


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _root(T.reduce("add", _magnitude_to_power(x, p), range(2, x.rank)), p, x.dtype)


def _pool(name: str, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if all(_covers_all(slide) for slide in slides):  # its size may far exceed the input's
        return T.reduce(name, x, range(2, x.rank))
    if _is_quicker_by_axis(slides):
        for axis, slide in enumerate(slides):
            still = [Slide(size, 1, 1, 1, 0, 0) for size in space_of(x)]
            x = _reduce_windows(name, x, [*still[:axis], slide, *still[axis + 1 :]])
        return x
    return _reduce_windows(name, x, slides)


def _reduce_windows(name: str, x: Tensor, slides: Sequence[Slide]) -> Tensor:
    view = windows(x, slides, identity(name, x.dtype))
    return T.reduce(name, view, range(x.rank, view.rank), keepdims=False)


def _is_quicker_by_axis(slides: Sequence[Slide]) -> bool:
    """Large windows that overlap share the work along each axis."""
    taps = [dims.typical(slide.kernel) for slide in slides]
    return all(slide.stride == 1 for slide in slides) and math.prod(taps) > 2 * sum(taps)


def _covers_all(slide: Slide) -> bool:
    reaches_the_end = dims.is_nonnegative(slide.span - slide.before - slide.size)
    return slide.stops == 1 and slide.dilation == 1 and reaches_the_end


def _taps_counted(slide: Slide, with_padding: bool) -> Tensor:
    """How many taps of each window an average counts. What overhangs the padding never does."""
    start = 0 if with_padding else slide.before
    end = slide.before + slide.size + (slide.after if with_padding else 0)
    if start == 0 and dims.is_nonnegative(end - slide.before - slide.size - slide.overhang):
        return T.from_sizes([slide.kernel], T.I32)

    def taps_below(limit: dims.Size) -> Tensor:
        room = T.from_sizes(limit) - T.arange(slide.stops) * slide.stride
        return T.cast(T.clip(room, 0, slide.span) + (slide.dilation - 1), T.I32) / slide.dilation

    return taps_below(end) - taps_below(start)


def _column_major(places: Tensor, space: dims.Shape) -> Tensor:
    """Renumber row-major positions so that within each channel the first axis varies fastest."""
    within = T.constant(0, T.I64)
    for size in reversed(space):
        within, places = within * size + T.remainder(places, size), places / size
    return places * dims.product(space) + within


def _magnitude_to_power(x: Tensor, p: int) -> Tensor:
    require_attribute(p > 0, f"p must be positive, not {p}")
    x = T.cast(x, T.computed(x.dtype))
    return x * x if p == 2 else abs(x) if p == 1 else T.power(abs(x), p)


def _root(total: Tensor, p: int, dtype: T.DType) -> Tensor:
    return T.cast(T.sqrt(total) if p == 2 else total if p == 1 else T.power(total, 1 / p), dtype)
