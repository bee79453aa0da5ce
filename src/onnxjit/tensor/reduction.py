"""Reductions and running totals along axes."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnxjit import dims
from onnxjit.tensor import formulas
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, node
from onnxjit.tensor.dtypes import BOOL, F64, OBJECT, Array, DType, is_float, limits
from onnxjit.tensor.movement import normal_axis, reshape, squeeze
from onnxjit.tensor.pointwise import exp

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "fmax": np.fmax}


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines elements along `axes`, which keep size 1, in any order."""

    name: str
    axes: tuple[int, ...]

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        start = identity(self.name, at.dtype)
        wide = source.astype(F64) if is_float(at.dtype) else source
        total = _UFUNCS[self.name].reduce(wide, self.axes, keepdims=True, initial=start)
        return np.asarray(total).astype(at.dtype)

    def evaluate_sizes(self, at: Evaluation, /, *sources: Array) -> Array | None:
        [source] = sources
        if source.size == 0 or self.name not in formulas.ON_SIZES:
            return None
        combine = np.frompyfunc(formulas.ON_SIZES[self.name], 2, 1)
        along = functools.partial(combine.reduce, keepdims=True)
        return np.asarray(functools.reduce(along, self.axes, source), OBJECT)


@dataclass(frozen=True)
class Accumulate(Primitive):
    """Running totals along the middle one of three axes; each includes its own element."""

    name: str

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        return np.asarray(_UFUNCS[self.name].accumulate(source, 1)).astype(at.dtype)


def identity(name: str, dtype: DType) -> float:
    """The result of reducing nothing."""
    if name in ("add", "mul"):
        return int(name == "mul")
    least, most = (-math.inf, math.inf) if is_float(dtype) else limits(dtype)
    return most if name == "min" else least


def reduce(name: str, x: Tensor, axes: Iterable[int], *, keepdims: bool = True) -> Tensor:
    """`name` is "add", "mul", "max", "min", or "fmax": a faster maximum that ignores NaN."""
    assert x.dtype != BOOL or name in ("max", "min")
    axes = sorted({normal_axis(axis, x.rank) for axis in axes})
    if long_axes := tuple(axis for axis in axes if x.shape[axis] != 1):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        x = node(Reduce(name, long_axes), [x], shape, x.dtype)
    return x if keepdims else squeeze(x, *axes)


def mean(x: Tensor, axes: Iterable[int], *, keepdims: bool = True) -> Tensor:
    axes = {normal_axis(axis, x.rank) for axis in axes}
    return reduce("add", x, axes, keepdims=keepdims) / dims.product(x.shape[a] for a in axes)


def softmax(x: Tensor, axis: int, sink: Tensor | None = None) -> Tensor:
    """A `sink` is one more element, whose own weight is left out."""
    peak = reduce("fmax", x, [axis])
    weights = exp(x - peak)
    total = reduce("add", weights, [axis])
    return weights * (1 / (total if sink is None else total + exp(sink - peak)))


def accumulate(name: str, x: Tensor, axis: int) -> Tensor:
    """Running sums ("add") or products ("mul")."""
    axis = normal_axis(axis, x.rank)
    shape = dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])
    return reshape(node(Accumulate(name), [reshape(x, shape)], shape, x.dtype), x.shape)
