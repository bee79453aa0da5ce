"""Putting the contents of windows back into an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxjit import dims, limits
from onnxjit import tensor as T
from onnxjit.ops.arguments import lengths, require_rank, require_shape
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import slides_over, space_of, windows
from onnxjit.tensor import Tensor

_MOST_DYNAMIC_AXES = 3
"""The formula for the number of windows triples with each."""


@operator("Col2Im", since=18)
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    require_rank(columns, 3, "the input")
    space, kernel = _sides(image_shape, "image_shape"), _sides(block_shape, "block_shape")
    slides = slides_over(space, kernel, **window)
    pixels, taps = dims.product(space), dims.product(kernel)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    stops = dims.product(slide.stops for slide in slides)
    columns = require_shape(columns, (batch, channels * taps, stops), "the input")
    by_stop = T.permute(T.reshape(columns, (batch * channels, taps, stops)), (2, 1, 0))
    # What falls in the padding goes to one spare row.
    targets = windows(T.reshape(T.arange(pixels) + 1, (1, 1, *space)), slides, 0)
    sums = T.scatter_rows(
        T.full((pixels + 1, batch * channels), 0, T.computed(columns.dtype)),
        T.reshape(targets, [stops * taps]),
        T.cast(T.reshape(by_stop, (stops * taps, batch * channels)), T.computed(columns.dtype)),
        "add",
    )
    image = T.permute(T.narrow(sums, 0, 1, pixels), (1, 0))
    return T.cast(T.reshape(image, (batch, channels, *space)), columns.dtype)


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
