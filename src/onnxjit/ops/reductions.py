"""Reductions, running totals, and the Softmax family."""

import math
from collections.abc import Callable, Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import Integers, in_float32, scalar, static_integers
from onnxjit.ops.registry import operator
from onnxjit.ops.shapes import flatten
from onnxjit.tensor import Tensor

type Reducer = Callable[[Tensor, Sequence[int]], Tensor]
"""Reduces a tensor along axes, which keep size 1."""


def _reduction(name: str) -> Callable[[Reducer], Reducer]:
    def register(reducer: Reducer) -> Reducer:
        @operator(name, roles=roles.reducing)
        def reduce(
            x: Tensor,
            axes: Integers | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            along = static_integers(axes, "the axes")
            if not along and not noop_with_empty_axes:
                along = list(range(x.rank))
            result = T.demote(reducer(T.promote(x), along), x.dtype)
            return result if keepdims else T.squeeze(result, *along)

        return reducer

    return register


def _as_float(x: Tensor) -> Tensor:
    return x if T.is_float(x.dtype) else T.cast(x, T.F64)


@_reduction("ReduceSum")
def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.reduce("add", x, axes)


@_reduction("ReduceProd")
def product(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.reduce("mul", x, axes)


@_reduction("ReduceMax")
def greatest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.reduce("max", x, axes)


@_reduction("ReduceMin")
def least(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.reduce("min", x, axes)


@_reduction("ReduceMean")
def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.mean(T.cast(x, T.I64) if x.dtype == T.I32 else x, axes)


@_reduction("ReduceSumSquare")
def sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(x * x, axes)


@_reduction("ReduceL1")
def l1_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(abs(x), axes)


@_reduction("ReduceL2")
def l2_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.sqrt(sum_of_squares(_as_float(x), axes))


@_reduction("ReduceLogSum")
def log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return T.log(_as_float(total(x, axes)))


@_reduction("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = _as_float(x)
    peak = T.reduce("fmax", x, axes)
    shift = T.where(abs(peak) < math.inf, peak, 0)
    return T.log(total(T.exp(x - shift), axes)) + shift


@operator("ArgMax", roles=roles.searching)
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    found = _position_of("max", x, axis, last=bool(select_last_index))
    return found if keepdims else T.squeeze(found, axis)


@operator("ArgMin", roles=roles.searching)
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    found = _position_of("min", x, axis, last=bool(select_last_index))
    return found if keepdims else T.squeeze(found, axis)


def _position_of(extreme: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """NaN counts as the extreme, as in NumPy."""
    size = x.shape[T.normal_axis(axis, x.rank)]
    T.require(dims.at_most(1, size), "cannot search an empty axis", error=errors.InvalidArgument)
    hit = T.equal(x, T.reduce(extreme, x, [axis]))
    if T.is_float(x.dtype):
        hit |= T.is_nan(x)
    short = T.assume(dims.at_most(size, T.limits(T.I32)[1]))  # type: ignore[arg-type]
    positions = T.cast(T.positions(x.shape, axis), T.I32 if short else T.I64)
    candidates = T.where(hit, positions, 0 if last else size - 1)
    return T.cast(T.reduce("max" if last else "min", candidates, [axis]), T.I64)


def _along_rows(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Before opset 13, `axis` and all the axes after it count as one."""

    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @operator(name, roles=roles.trailing(1))
        def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
            if T.normal_axis(axis, x.rank) == x.rank - 1:
                return function(x)
            return T.reshape(function(flatten(x, axis=axis)), x.shape)

        return operator(name, since=13, roles=roles.along(-1))(function)

    return register


@_along_rows("Softmax")
@in_float32
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return T.softmax(x, axis)


@_along_rows("LogSoftmax")
@in_float32
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    shifted = x - T.reduce("fmax", x, [axis])
    # The peak's own weight of 1 is kept out of the sum, where it would swallow tiny ones.
    lesser = total(T.where(shifted < 0, T.exp(shifted), 0), [axis])
    peaks = total(T.where(shifted < 0, 0, shifted + 1), [axis])
    return shifted - T.apply("log1p", lesser + (peaks - 1))


@_along_rows("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    winner = _position_of("max", x, axis)
    return T.demote(T.cast(T.equal(T.positions(x.shape, axis), winner), T.F32), x.dtype)


@operator("CumSum", roles=roles.along(0))
@in_float32
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running("add", 0, x, axis, exclusive, reverse)


@operator("CumProd", roles=roles.along(0))
@in_float32
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running("mul", 1, x, axis, exclusive, reverse)


def _running(
    name: str, neutral: int, x: Tensor, along: Tensor, exclusive: int, reverse: int
) -> Tensor:
    axis = T.normal_axis(static_integers(scalar(along, "the axis"), "the axis")[0], x.rank)
    size = x.shape[axis]

    def ordered(x: Tensor) -> Tensor:
        return T.narrow(x, axis, size - 1, size, -1) if reverse else x

    x = ordered(x)
    if exclusive:
        before = [int(other == axis) for other in range(x.rank)]
        x = T.narrow(T.pad(x, before, [0] * x.rank, T.constant(neutral, x.dtype)), axis, 0, size)
    return ordered(T.accumulate(name, x, axis))
