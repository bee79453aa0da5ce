"""Transposed convolution, as ordinary ones that each compute several phases of the stride.

Before cropping, tap `t` adds input `i` to output `i * stride + t * dilation`. So each phase of the
stride has taps of its own, which make a set of filters, and a view interleaves their results.
Phases with fewer taps get a convolution of their own: zero taps would spread a NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from onnxjit import dims, limits
from onnxjit import tensor as T
from onnxjit.dims import Index, Size
from onnxjit.ops.arguments import require_attribute
from onnxjit.ops.convolution import kernel_of
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import Slide, per_axis, slides_over, space_of
from onnxjit.tensor import Tensor


class _Band(NamedTuple):
    """Neighbouring phases that read the same inputs."""

    phases: int
    first_tap: int
    """That of the first phase."""
    taps: int


@dataclass(frozen=True)
class _Axis:
    """The result is `length` elements of the uncropped output, from `start` on."""

    slide: Slide
    start: Size
    length: Size

    @property
    def dilation(self) -> int:
        """How far apart the inputs of a phase lie."""
        return self.slide.dilation // math.gcd(self.slide.dilation, self.slide.stride)

    @property
    def tap_step(self) -> int:
        """How far apart the taps of a phase lie."""
        return self.slide.stride // math.gcd(self.slide.dilation, self.slide.stride)

    @cached_property
    def bands(self) -> list[_Band]:
        kernel = T.static_size(self.slide.kernel, "the size of the kernel")
        stride, dilation = self.slide.stride, self.slide.dilation
        T.require_within(limits.SIZES, min(kernel, self.tap_step))
        first_taps = {tap * dilation % stride: tap for tap in range(min(kernel, self.tap_step))}
        bands: list[_Band] = []
        covered = 0
        for phase, tap in sorted(first_taps.items()):
            taps = len(range(tap, kernel, self.tap_step))
            if phase > covered:
                bands.append(_Band(phase - covered, 0, 0))
            if dilation == 1 and bands and bands[-1].taps == taps:
                bands[-1] = bands[-1]._replace(phases=bands[-1].phases + 1)
            else:
                bands.append(_Band(1, tap, taps))
            covered = phase + 1
        return [*bands, _Band(stride - covered, 0, 0)] if covered < stride else bands

    @cached_property
    def skipped_rows(self) -> Size:
        """A *row* is one output of each phase. These are cropped whole, and never computed."""
        least_reach = min((self._reach(band) for band in self.bands if band.taps), default=0)
        return dims.minimum(self.start // self.slide.stride, least_reach)

    @cached_property
    def end_row(self) -> Size:
        wanted = dims.ceildiv(self.start + self.length, self.slide.stride)
        return dims.maximum(wanted, self.slide.size + max(map(self._delay, self.bands)))

    def padding(self, band: _Band) -> tuple[Size, Size]:
        after = self.end_row - self.slide.size - self._delay(band)
        return self._reach(band) - self.skipped_rows, after

    def _delay(self, band: _Band) -> int:
        return band.first_tap * self.slide.dilation // self.slide.stride

    def _reach(self, band: _Band) -> int:
        return self._delay(band) + (band.taps - 1) * self.dilation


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
    strides, (channels, filters) = [slide.stride for slide in slides], weights.shape[:2]
    T.require(dims.equal(channels % group, 0), channels, f" channels do not make {group} groups")
    if bias is not None:
        T.require_equal(bias.size, group * filters, "the numbers of biases and of filters")
        bias = T.reshape(bias, (group, 1, filters))

    def all_phases(chosen: Sequence[_Band]) -> Tensor:
        if len(chosen) == rank:
            return _convolve(T.move_axis(x, 1, -1), weights, bias, group, axes, chosen)
        parts = [all_phases([*chosen, band]) for band in axes[len(chosen)].bands]
        return T.concat(parts, rank + 2 + len(chosen))

    T.require_within(limits.PIECES, math.prod(len(axis.bands) for axis in axes))
    y = all_phases([])
    batch, *rows = y.shape[: rank + 1]
    interleaved = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    y = T.permute(y, (0, *interleaved, rank + 1, -1))
    y = T.reshape(y, (batch, *map(dims.product, zip(rows, strides, strict=True)), group * filters))
    for i, axis in enumerate(axes, 1):
        y = T.narrow(y, i, axis.start - axis.skipped_rows * axis.slide.stride, axis.length)
    return T.move_axis(y, -1, 1)


def _crop(slide: Slide, extra: int, wanted: int | None, auto_pad: str) -> _Axis:
    full = slide.stride * (slide.size - 1) + slide.span + extra
    if wanted is None and not auto_pad.startswith("SAME"):
        start, length = slide.before, full - slide.before - slide.after
    else:
        length = slide.size * slide.stride if wanted is None else wanted
        start = (dims.maximum(full - length, 0) + int(auto_pad != "SAME_UPPER")) // 2
    T.require(dims.at_most(0, length), "the padding is longer than the output of ", full)
    return _Axis(slide, start, length)


def _convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    groups: int,
    axes: Sequence[_Axis],
    bands: Sequence[_Band],
) -> Tensor:
    """A band of each axis, as [N, *rows, groups, *phases, M / groups]."""
    phases, filters = [band.phases for band in bands], weights.shape[1]
    rows = (x.shape[0], *(axis.end_row - axis.skipped_rows for axis in axes))
    columns = groups * math.prod(phases) * filters
    if all(band.taps for band in bands):
        before, after = zip(*map(_Axis.padding, axes, bands, strict=True), strict=True)
        y = T.convolve(
            x,
            _weights_by_phase(weights, groups, axes, bands),
            strides=[1] * len(axes),
            dilations=[axis.dilation for axis in axes],
            before=before,
            after=after,
            groups=groups,
        )
    else:
        y = T.full((*rows, columns), 0, x.dtype)
    if bias is not None:
        y += T.reshape(T.expand(bias, (groups, math.prod(phases), filters)), [columns])
    return T.reshape(y, (*rows, groups, *phases, filters))


def _weights_by_phase(
    weights: Tensor, groups: int, axes: Sequence[_Axis], bands: Sequence[_Band]
) -> Tensor:
    """[C, M / groups, *kernel] as [*taps, C / groups, groups * phases * M / groups]."""
    depth, filters, rank = weights.shape[0] // groups, weights.shape[1], len(axes)

    def reads(index: Index) -> Index:
        channel, group, *phases, filter_ = index[rank:]
        taps = (
            band.first_tap + phase + (band.taps - 1 - tap) * axis.tap_step
            for axis, band, tap, phase in zip(axes, bands, index[:rank], phases, strict=True)
        )
        return (group * depth + channel, filter_, *taps)

    rows = (*(band.taps for band in bands), depth)
    columns = (groups, *(band.phases for band in bands), filters)
    return T.reshape(T.remap(weights, (*rows, *columns), reads), (*rows, dims.product(columns)))
