"""Transposed convolution, as an ordinary one that computes every phase of the stride at once.

Before cropping, output `row * stride + phase` is the sum over `j` of input `row - j` times tap
`j * stride + phase`. So each phase is a set of filters, and a view interleaves their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Index, Size
from onnxjit.ops.arguments import require_attribute
from onnxjit.ops.convolution import kernel_of, with_bias
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import Slide, per_axis, slides_over, space_of
from onnxjit.tensor import Tensor


class _Phases(NamedTuple):
    """One axis: the result is `length` elements of the uncropped output, from `start` on."""

    slide: Slide
    start: Size
    length: Size

    @property
    def dilation(self) -> int:
        """The part of the dilation that the ordinary convolution can keep."""
        whole, rest = divmod(self.slide.dilation, self.slide.stride)
        return 1 if rest else whole

    @property
    def spacing(self) -> int:
        """The other part, which spreads the weights."""
        return self.slide.dilation // self.dilation

    @property
    def taps(self) -> Size:
        return (self.slide.kernel - 1) * self.spacing // self.slide.stride + 1

    @property
    def before(self) -> Size:
        """Full padding, less the rows that are cropped whole."""
        return (self.taps - 1) * self.dilation - self.skipped_rows

    @property
    def skipped_rows(self) -> Size:
        return dims.minimum(self.start // self.slide.stride, (self.taps - 1) * self.dilation)

    @property
    def after(self) -> Size:
        rows = dims.ceildiv(self.start + self.length, self.slide.stride)
        return dims.maximum(rows - self.slide.size, 0)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    space, kernel = space_of(x), kernel_of(weights, kernel_shape)
    require_attribute(group > 0, f"group must be positive, not {group}")
    slides = slides_over(
        space, kernel, auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations
    )
    rank = len(slides)
    extras = per_axis("output_padding", output_padding, rank, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0) if output_shape else None
    axes = [
        _crop(s, extras[i], wanted[i] if wanted else None, auto_pad) for i, s in enumerate(slides)
    ]
    strides, filters = [slide.stride for slide in slides], weights.shape[1]
    y = T.convolve(
        T.move_axis(x, 1, -1),
        _weights_by_phase(weights, axes, group),
        strides=[1] * rank,
        dilations=[axis.dilation for axis in axes],
        before=[axis.before for axis in axes],
        after=[axis.after for axis in axes],
        groups=group,
    )
    if bias is not None:
        T.require_equal(bias.size, group * filters, "the numbers of biases and of filters")
        tiled = T.expand(
            T.reshape(bias, (group, 1, filters)), (group, dims.product(strides), filters)
        )
        y = with_bias(y, T.reshape(tiled, [tiled.size]))
    batch, *rows, _ = y.shape
    y = T.reshape(y, (batch, *rows, group, *strides, filters))
    interleaved = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    y = T.permute(y, (0, *interleaved, rank + 1, -1))
    y = T.reshape(y, (batch, *map(dims.product, zip(rows, strides, strict=True)), group * filters))
    for i, axis in enumerate(axes, 1):
        y = T.narrow(y, i, axis.start - axis.skipped_rows * axis.slide.stride, axis.length)
    return T.move_axis(y, -1, 1)


def _crop(slide: Slide, extra: int, wanted: int | None, auto_pad: str) -> _Phases:
    full = slide.stride * (slide.size - 1) + slide.span + extra
    if wanted is None and not auto_pad.startswith("SAME"):
        start, length = slide.before, full - slide.before - slide.after
    else:
        length = slide.size * slide.stride if wanted is None else wanted
        start = (dims.maximum(full - length, 0) + int(auto_pad != "SAME_UPPER")) // 2
    T.require(dims.at_most(0, length), "the padding is longer than the output of ", full)
    return _Phases(slide, start, length)


def _weights_by_phase(weights: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """[C, M / groups, *kernel] as [*taps, C / groups, groups * phases * M / groups]."""
    channels, filters, rank = weights.shape[0], weights.shape[1], len(axes)
    T.require(dims.equal(channels % groups, 0), channels, f" channels do not make {groups} groups")
    depth = channels // groups
    for i, axis in enumerate(axes, 2):
        spread = _extended(T.unsqueeze(weights, i + 1), i + 1, axis.spacing)
        shape = (*weights.shape[:i], weights.shape[i] * axis.spacing, *weights.shape[i + 1 :])
        weights = _extended(T.reshape(spread, shape), i, axis.taps * axis.slide.stride)

    def reads(index: Index) -> Index:
        channel, group, *phases, filter_ = index[rank:]
        places = zip(axes, index[:rank], phases, strict=True)
        taps = ((a.taps - 1 - tap) * a.slide.stride + phase for a, tap, phase in places)
        return (group * depth + channel, filter_, *taps)

    rows = (*(axis.taps for axis in axes), depth)
    columns = (groups, *(axis.slide.stride for axis in axes), filters)
    return T.reshape(T.remap(weights, (*rows, *columns), reads), (*rows, dims.product(columns)))


def _extended(x: Tensor, axis: int, length: Size) -> Tensor:
    """Append zeros along `axis` until it has at least this length."""
    after = [dims.maximum(length - n, 0) if i == axis else 0 for i, n in enumerate(x.shape)]
    return T.pad(x, [0] * x.rank, after, T.constant(0, x.dtype))
