"""Interpolation: weighted sums of the samples around a fractional place."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnxjit import limits
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.tensor import Tensor

RADIUS = {"linear": 1, "cubic": 2}
"""The distance from which a filter is zero."""


class Tap(NamedTuple):
    """One of the samples along an axis that make up an interpolated value."""

    place: Tensor
    """Whole floats, which may lie outside the axis."""
    weight: Tensor | None


def filter_weight(mode: str, distance: Tensor, cubic_coefficient: float = -0.75) -> Tensor:
    d, a = abs(distance), cubic_coefficient
    if mode == "linear":
        return T.maximum(1 - d, 0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) * (d - 2)
    return T.where(d <= 1, near, T.where(d < 2, far, 0))


def taps_around(place: Tensor, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [Tap(T.rint(place), None)]
    below, steps = T.floor(place), range(1 - RADIUS[mode], 1 + RADIUS[mode])
    return [Tap(below + step, filter_weight(mode, place - below - step)) for step in steps]


def interpolate(
    x: Tensor,
    shape: Sequence[Size],
    leading: Sequence[Tensor | int],
    axes: Sequence[Sequence[Tap]],
    *,
    zero_outside: bool = False,
    combine: Callable[[Tensor, Tensor], Tensor] = Tensor.__add__,
) -> Tensor:
    """A tensor of `shape`, blended from the taps of each of the last axes of `x`.

    `leading` indexes its other axes as in `gather`. Outside, the edge repeats or there are zeros.
    """
    space = x.shape[len(leading) :]
    T.require_within(limits.PIECES, math.prod(map(len, axes)))

    def weighted(corner: Sequence[Tap]) -> Tensor:
        places = [tap.place for tap in corner]
        value = T.gather(x, shape, [*leading, *map(clamped_index, places, space, strict=True)])
        if zero_outside:
            inside = functools.reduce(Tensor.__and__, map(is_inside, places, space, strict=True))
            value = T.where(inside, value, 0)
        weights = [tap.weight for tap in corner if tap.weight is not None]
        return value * functools.reduce(Tensor.__mul__, weights) if weights else value

    return functools.reduce(combine, map(weighted, itertools.product(*axes)))


def is_inside(place: Tensor, size: Size) -> Tensor:
    return (place >= 0) & (place <= size - 1)


def clamped_index(place: Tensor, size: Size) -> Tensor:
    """The whole parts of floats, moved into an axis of `size`. NaN gives 0."""
    castable = T.where(place > 0, T.minimum(place, 2.0**62), 0)
    return T.minimum(T.cast(castable, T.I64), size - 1)


def blending_type(dtype: T.DType) -> T.DType:
    """The floats in which values of `dtype` are blended."""
    return T.F64 if dtype.itemsize > 2 and dtype != T.F32 else T.F32
