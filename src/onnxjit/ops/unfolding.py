"""Putting the contents of windows back into an image."""

from collections.abc import Sequence
from typing import Any

from onnxjit import dims, limits
from onnxjit import tensor as T
from onnxjit.ops.arguments import lengths, require_rank, require_shape
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import Slide, slides_over, space_of, windows
from onnxjit.tensor import Tensor

_MOST_DYNAMIC_AXES = 3
"""The formula for the number of windows triples with each."""
_MOST_OVERLAPS = 8


@operator("Col2Im", since=18)
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    require_rank(columns, 3, "the input")
    space, kernel = _sides(image_shape, "image_shape"), _sides(block_shape, "block_shape")
    slides = slides_over(space, kernel, **window)
    taps = dims.product(kernel)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    stops = dims.product(slide.stops for slide in slides)
    columns = require_shape(columns, (batch, channels * taps, stops), "the input")
    planes = T.cast(T.reshape(columns, (batch * channels, taps, stops)), T.computed(columns.dtype))
    is_simple = len(slides) <= 2 and all(map(_overlaps_little, slides))
    add_up = _overlap_add if is_simple else _scatter_add
    return T.cast(T.reshape(add_up(planes, slides), (batch, channels, *space)), columns.dtype)


def _overlaps_little(slide: Slide) -> bool:
    is_plain = slide.dilation == 1 and isinstance(slide.span, int)
    return is_plain and slide.stride <= dims.typical(slide.span) <= _MOST_OVERLAPS * slide.stride


def _overlap_add(planes: Tensor, slides: Sequence[Slide]) -> Tensor:
    """One axis at a time, from [planes, taps, stops] to [planes, pixels]."""
    x, count = planes, planes.shape[0]
    done: dims.Size = 1
    for number, slide in enumerate(slides):
        later = slides[number + 1 :]
        taps, stops = (dims.product(s.span for s in later), dims.product(s.stops for s in later))
        x = T.reshape(x, (count, slide.span, taps, done, slide.stops, stops))
        x = T.permute(_overlap_along(T.permute(x, (0, 2, 3, 5, 4, 1)), slide), (0, 1, 2, 4, 3))
        done *= slide.size
    return x


def _overlap_along(x: Tensor, slide: Slide) -> Tensor:
    """[..., stops, taps] as [..., pixels]. A window's *hops* each cover one stride."""
    hops, none = dims.typical(dims.ceildiv(slide.span, slide.stride)), [0] * (x.rank - 2)
    rows = slide.stops + hops

    def hop(number: int) -> Tensor:
        start = number * slide.stride
        width = dims.minimum(slide.stride, slide.span - start)
        after = [*none, hops - number, slide.stride - width]
        return T.pad(T.narrow(x, -1, start, width), [*none, number, 0], after, T.zero(x.dtype))

    total = T.reshape(sum(map(hop, range(1, hops)), hop(0)), (*x.shape[:-2], rows * slide.stride))
    return T.narrow(total, -1, slide.before, slide.size)


def _scatter_add(planes: Tensor, slides: Sequence[Slide]) -> Tensor:
    (count, taps, stops), space = planes.shape, [slide.size for slide in slides]
    pixels = dims.product(space)
    # What falls in the padding goes to one spare row.
    targets = windows(T.reshape(T.arange(pixels) + 1, (1, 1, *space)), slides, 0)
    sums = T.scatter_rows(
        T.full((pixels + 1, count), 0, planes.dtype),
        T.reshape(targets, [stops * taps]),
        T.reshape(T.permute(planes, (2, 1, 0)), (stops * taps, count)),
        "add",
    )
    return T.permute(T.narrow(sums, 0, 1, pixels), (1, 0))


def _sides(shape: Tensor, what: str) -> Sequence[dims.Size]:
    axes = T.static_size(shape.size, f"the length of {what}")
    T.require_within(limits.WINDOW_AXES, axes)
    if axes > _MOST_DYNAMIC_AXES:
        shape = T.constant(T.static_value(shape, what))
    return lengths(shape, what)


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **window: Any,
) -> Tensor:
    slides = slides_over(space_of(x), kernel_shape, **window)
    space = [(s.size - 1) * s.stride + s.span - s.before - s.after for s in slides]
    inferred = T.from_sizes([*x.shape[:2], *space])
    shape = lengths(inferred if output_shape is None else output_shape, "the output's shape")
    rows = T.reshape(require_shape(indices, x.shape, "the indices"), [x.size])
    empty = T.full((dims.product(shape), 1), 0, x.dtype)
    return T.reshape(T.scatter_rows(empty, rows, T.reshape(x, (x.size, 1))), shape)
