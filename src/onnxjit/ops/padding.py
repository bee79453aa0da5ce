"""Padding and masking."""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops import roles
from onnxjit.ops.arguments import (
    Integers,
    distinct_axes,
    is_data,
    likely_at_most,
    positive_part,
    require_one_of,
    require_rank,
    scalar,
    sizes,
)
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor


@operator("Pad", roles=roles.resizing("pads"))
def pad_by_attributes(
    x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(x, pads, T.constant(value, x.dtype), mode=mode)


@operator("Pad", since=11, roles=roles.resizing("pads"))
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require_one_of("mode", mode, ("constant", *_SOURCES))
    amounts = sizes(pads, "the pads")
    padded = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    T.require_equal(len(amounts), 2 * len(padded), "the number of pads and twice that of axes")
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for n, axis in enumerate(padded):
        before[axis], after[axis] = amounts[n], amounts[n + len(padded)]
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    for size in shape:
        T.require(dims.at_most(0, size), "padding ", x.shape, " would give the shape ", shape)
    if mode != "constant":
        for axis in padded:
            x = _extend(x, axis, before[axis], after[axis], mode)
        return x
    fill = T.zero(x.dtype) if value is None or value.size == 0 else scalar(value, "the value")
    added = list(map(positive_part, before))
    grown = T.pad(x, added, list(map(positive_part, after)), fill)
    shape = tuple(map(_compact, shape))
    return T.remap(grown, shape, lambda i: [i[a] + added[a] - before[a] for a in range(x.rank)])


def _compact(length: Size) -> Size:
    """A length made of data, as one term: products of such sums would have thousands."""
    return dims.maximum(length, 0) if is_data(length) else length


def _extend(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Crop an axis by the negative amounts, and pad it from what is left by the positive ones."""
    if before == 0 and after == 0:
        return x
    ahead, behind = positive_part(before), positive_part(after)
    length = before + x.shape[axis] + after
    kept = length - ahead - behind
    possible = dims.either(dims.at_most(1, kept), dims.equal(length, 0))
    T.require(possible, f"{mode} padding needs an element to copy", error=errors.InvalidArgument)
    reach = dims.maximum(ahead, behind)

    def source(position: Size) -> Size:
        return ahead - before + _SOURCES[mode](position - ahead, kept, reach)

    shape = (*x.shape[:axis], _compact(length), *x.shape[axis + 1 :])
    return T.remap(x, shape, lambda i: (*i[:axis], source(i[axis]), *i[axis + 1 :]))


def _edge(position: Size, size: Size, reach: Size) -> Size:
    return dims.clamp(position, 0, size - 1)


def _wrap(position: Size, size: Size, reach: Size) -> Size:
    return position % dims.maximum(size, 1)


def _reflect(position: Size, size: Size, reach: Size) -> Size:
    period = 2 * (size - 1)
    if likely_at_most(reach, size - 1):
        position = dims.maximum(position, -position)
    else:
        position = _wrap(position, period, reach)
    return dims.minimum(position, period - position)


_SOURCES = {"edge": _edge, "reflect": _reflect, "wrap": _wrap}
"""Where to read an axis of some size for a position that is at most `reach` outside it."""


@operator("Trilu", domain=MICROSOFT)
@operator("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    diagonal = T.positions(x.shape, -1) - T.positions(x.shape, -2)
    limit = 0 if k is None else scalar(k, "k")
    return T.where(diagonal >= limit if upper else diagonal <= limit, x, T.zero(x.dtype))
