"""The geometry of a window that slides over the space of a [N, C, *space] tensor."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxjit import dims, limits
from onnxjit import tensor as T
from onnxjit.dims import Index, Size
from onnxjit.ops.arguments import require_attribute, require_one_of, require_rank
from onnxjit.tensor import Tensor


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: Size
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil_mode: bool = False

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def stops(self) -> Size:
        """How many places the window takes."""
        reach = self.before + self.size + self.after
        if self.ceil_mode:
            # The last window may overhang the padding, but may not start beyond the input.
            reach += dims.minimum(self.stride - 1, self.span - 1 - self.after)
        return T.window_count(reach, self.kernel, self.stride, self.dilation)

    @property
    def overhang(self) -> Size:
        """Enough padding after the input for every window."""
        needed = (self.stops - 1) * self.stride + self.span - self.before - self.size
        if isinstance(needed, int):
            return max(needed, 0)
        return self.after + (self.stride - 1) * self.ceil_mode


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """An attribute with `count` entries, each of which is `least` by default and at least."""
    values = values or [least] * count
    require_attribute(len(values) == count, f"{name} must have {count} entries, not {len(values)}")
    require_attribute(min(values) >= least, f"{name} cannot be less than {least}: {list(values)}")
    T.require_within(limits.STEPS, max(values))
    return values


def space_of(x: Tensor) -> dims.Shape:
    require_rank(x, 3, "a tensor of batch, channels and space", or_more=True)
    return x.shape[2:]


def slides_over(
    space: Sequence[Size],
    kernel: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: int = 0,
) -> list[Slide]:
    """Read the attributes that convolutions and pools share."""
    rank = len(space)
    T.require_within(limits.WINDOW_AXES, rank)
    require_one_of(
        "auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    )
    require_attribute(len(kernel) == rank > 0, f"the kernel has {len(kernel)} axes, not {rank}")
    for size in kernel:
        T.require(dims.at_most(1, size), "the kernel ", tuple(kernel), " is empty")
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    steps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    slides = list(map(Slide, space, kernel, *steps, pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        return [_padded_to_same_size(slide, auto_pad) for slide in slides]
    return [slide._replace(ceil_mode=bool(ceil_mode) and auto_pad != "VALID") for slide in slides]


def windows(x: Tensor, slides: Sequence[Slide], fill: float) -> Tensor:
    """The view [N, C, *stops, *kernel] of `x` padded with `fill`."""
    before, after = [s.before for s in slides], [s.overhang for s in slides]
    padded = T.pad(x, [0, 0, *before], [0, 0, *after], T.constant(fill, x.dtype))

    def reads(index: Index) -> Index:
        places = zip(slides, index[2 : x.rank], index[x.rank :], strict=True)
        return (*index[:2], *(stop * s.stride + tap * s.dilation for s, stop, tap in places))

    shape = (*x.shape[:2], *(s.stops for s in slides), *(s.kernel for s in slides))
    return T.remap(padded, shape, reads)


def _padded_to_same_size(slide: Slide, auto_pad: str) -> Slide:
    total = dims.maximum(slide.span - 1 - (slide.size - 1) % slide.stride, 0)
    before = (total + int(auto_pad == "SAME_LOWER")) // 2
    # No window reads the surplus after the input, which keeps the number of stops simple.
    return slide._replace(before=before, after=slide.span - 1 - before)
