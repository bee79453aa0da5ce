"""Operators that make tensors from a few numbers."""

import math
from collections.abc import Sequence

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import dtype_of, lengths, one_size, positive_part, require_rank, scalar
from onnxjit.ops.registry import operator
from onnxjit.tensor import Array, Tensor


@operator("MemcpyFromHost")
@operator("MemcpyToHost")
@operator("Identity")
def identity[Value](value: Value) -> Value:
    return value


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    forms = [
        (value, None), (sparse_value, None), (value_float, T.F32), (value_floats, T.F32),
        (value_int, T.I64), (value_ints, T.I64), (value_string, T.OBJECT),
        (value_strings, T.OBJECT),
    ]  # fmt: skip
    given = [T.constant(form, dtype) for form, dtype in forms if form is not None]
    T.require(int(len(given) == 1), "exactly one value is needed", error=errors.InvalidGraph)
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = T.constant(0, T.F32) if value is None else scalar(T.constant(value), "the value")
    return T.expand(fill, lengths(shape, "the shape"))


@operator("Range")
def number_range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    count = (_float_count if T.is_float(dtype) else _integer_count)(start, limit, delta)
    wide = T.F64 if T.is_float(dtype) and dtype_of(stash_type) == T.F64 else T.computed(dtype)
    start, delta = (T.cast(T.reshape(x, ()), wide) for x in (start, delta))
    return T.demote(T.cast(T.arange(count), wide) * delta + start, dtype)


def _integer_count(start: Tensor, limit: Tensor, delta: Tensor) -> Size:
    step = one_size(delta, "the step")
    T.require(1 - dims.equal(step, 0), "the step cannot be 0", error=errors.InvalidArgument)
    span = one_size(limit, "the limit") - one_size(start, "the start")
    distance = positive_part(dims.choose(dims.at_most(0, step), span, -span))
    return dims.ceildiv(distance, dims.maximum(step, -step))


def _float_count(start: Tensor, limit: Tensor, delta: Tensor) -> Size:
    start, limit, delta = (T.promote(scalar(x, "each input")) for x in (start, limit, delta))
    steps = T.ceil(T.cast(limit - start, T.F64) / T.cast(delta, T.F64))
    finite = abs(steps) < math.inf
    count = one_size(T.cast(T.where(finite, T.clip(steps, 0, 2.0**60), -1), T.I64), "the length")
    message = "the step cannot be 0, and the range must be finite"
    T.require(dims.at_most(0, count), message, error=errors.InvalidArgument)
    return dims.maximum(count, 0)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank(x, 2, "the input")
    T.require_within(limits.EYE_COLUMNS, x.shape[1])
    most = limits.EYE_COLUMNS.most  # so that int32 will do, with twice as many lanes as int64
    rows, columns = T.unsqueeze(T.arange(x.shape[0]), 1), T.arange(x.shape[1])
    diagonal = T.equal(T.cast(columns, T.I32), T.cast(T.clip(rows + k, -1, most), T.I32))
    return T.cast(diagonal, x.dtype if dtype is None else dtype_of(dtype))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count = one_size(T.cast(depth, T.I64), "the depth")
    T.require(dims.at_most(0, count), "the depth cannot be negative", error=errors.InvalidArgument)
    T.require_equal(values.size, 2, "the number of values and 2")
    off, on = (T.narrow(T.reshape(values, [2]), 0, position, 1) for position in (0, 1))
    hot = T.unsqueeze(T.cast(indices, T.I64), axis)
    classes = T.positions([count] * hot.rank, axis)
    return T.where(T.equal(T.where(hot < 0, hot + count, hot), classes), on, off)
