"""Cutting tensors apart and joining them."""

from itertools import accumulate

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops import roles
from onnxjit.ops.arguments import (
    Integers,
    distinct_axes,
    is_data,
    lengths,
    likely_at_most,
    positive_part,
    sizes,
)
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_MEANT_AS_ENDLESS = 10**8
"""Exporters write "to the end" as any large number."""


@operator("Concat", roles=roles.along(0, data=slice(None)))
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    return T.concat([first, *others], axis)


@operator("Split", roles=roles.along(0))
def split_axis(
    x: Tensor,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Tensor]:
    size = x.shape[T.normal_axis(axis, x.rank)]
    parts = () if split is None else lengths(split, "the lengths of the parts", limits.SIZES)
    if not parts and num_outputs is None:
        parts = (size // output_count,) * output_count
    elif not parts:
        T.require(int(num_outputs == output_count), "num_outputs must count the outputs")
        even = T.assume(dims.equal(size % output_count, 0))
        length = size // output_count if even else dims.ceildiv(size, output_count)
        ends = [0, *(dims.minimum(length * n, size) for n in range(1, output_count)), size]
        uneven = tuple(ends[n + 1] - ends[n] for n in range(output_count))
        parts = (length,) * output_count if even else uneven
    T.require_equal(len(parts), output_count, "the numbers of parts and of outputs")
    T.require(dims.equal(sum(parts), size), "cannot split ", size, " elements into ", parts)
    starts = accumulate(parts, initial=0)
    return [T.narrow(x, axis, start, length) for start, length in zip(starts, parts, strict=False)]


@operator("DynamicSlice")
@operator("Slice", roles=roles.slicing)
def slice_axes(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = sizes(starts, "the starts"), sizes(ends, "the ends")
    strides = [1] * len(firsts) if steps is None else sizes(steps, "the steps")
    sliced = distinct_axes(range(len(firsts)) if axes is None else axes, x.rank)
    alike = int(len(firsts) == len(lasts) == len(strides) == len(sliced))
    T.require(alike, "the starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(sliced, firsts, lasts, strides, strict=True):
        x = T.narrow(x, axis, *_span(x.shape[axis], start, end, step))
    return x


def _span(size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size, Size]:
    """The first position, the length and the step of a slice of an axis."""
    T.require(1 - dims.equal(step, 0), "a step cannot be 0", error=errors.InvalidArgument)
    backward = dims.at_most(step, -1)
    first = _position(start, size, 0, size - backward)
    last = _position(end, size, -backward, size - backward)
    distance = dims.choose(backward, first - last, last - first)
    distance = dims.maximum(distance, 0) if is_data(start, end, step) else positive_part(distance)
    return first, T.untangled(dims.ceildiv(distance, dims.maximum(step, -step))), step


def _position(bound: Size, size: Size, least: Size, most: Size) -> Size:
    """A bound that may count from the end, clamped. Guards keep the usual cases polynomials."""
    if isinstance(bound, int) and _is_endless(abs(bound), size):
        return most if bound > 0 else dims.minimum(least, most)
    if is_data(bound, least, most):
        return dims.clamp(bound + size * dims.at_most(bound, -1), least, most)
    if likely_at_most(0, bound):
        # A table of fixed length is made to be long enough, whatever the typical size is.
        in_table = isinstance(size, int) and T.assume(dims.at_most(bound, most))
        return bound if in_table or likely_at_most(bound, most) else dims.minimum(bound, most)
    bound += size * (1 if likely_at_most(bound, -1) else dims.at_most(bound, -1))
    bound = bound if likely_at_most(least, bound) else dims.maximum(bound, least)
    return bound if likely_at_most(bound, most) else dims.minimum(bound, most)


def _is_endless(bound: int, size: Size) -> bool:
    if bound > dims.LARGEST_SIZE:
        return True
    return bound >= _MEANT_AS_ENDLESS and T.assume(dims.at_most(size + 1, bound))
