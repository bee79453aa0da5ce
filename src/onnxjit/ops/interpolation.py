"""Interpolation filters: the weight of a sample, by its distance from the wanted point."""

from __future__ import annotations

from onnxjit import tensor as T
from onnxjit.tensor import Tensor

RADIUS = {"linear": 1, "cubic": 2}
"""The distance from which a filter is zero."""


def filter_weight(mode: str, distance: Tensor, cubic_coefficient: float = -0.75) -> Tensor:
    d, a = abs(distance), cubic_coefficient
    if mode == "linear":
        return T.maximum(1 - d, 0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) * (d - 2)
    return T.where(d <= 1, near, T.where(d < 2, far, 0))


def clamped_index(place: Tensor, size: T.Operand) -> Tensor:
    """Whole floats as indices, moved into an axis of `size`. NaN gives 0."""
    inside = T.where(place > 0, T.minimum(place, 2.0**62), 0)
    return T.minimum(T.cast(inside, T.I64), size - 1)


def blending_type(dtype: T.DType) -> T.DType:
    """The floats in which values of `dtype` are blended."""
    return T.F64 if dtype.itemsize > 2 and dtype != T.F32 else T.F32


def from_blend(blend: Tensor, dtype: T.DType) -> Tensor:
    """Convert back from `blending_type`; integers are rounded and saturate."""
    if T.is_integer(dtype) and blend.dtype != dtype:
        blend = T.clip(T.rint(blend), *T.limits(dtype))
    return T.cast(blend, dtype)
