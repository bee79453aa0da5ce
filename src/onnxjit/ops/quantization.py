"""Linear quantization, and contractions of quantized tensors.

The compiler finds its integer kernels by the forms that `centered` and `dequantize` build.
"""

from typing import Any

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import dtype_of, require_attribute, require_rank
from onnxjit.ops.convolution import conv
from onnxjit.ops.registry import operator
from onnxjit.tensor import DType, Tensor

_ARITHMETIC_TYPES = (T.F16, T.BF16, T.F32, T.F64)


def centered(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """Integer codes less a zero point that broadcasts to them, in int32."""
    return T.center(codes, T.constant(0, codes.dtype) if zero_point is None else zero_point)


def dequantize(
    codes: Tensor, scale: Tensor, zero_point: Tensor | None = None, dtype: DType | None = None
) -> Tensor:
    """`scale` and `zero_point` broadcast to `codes`. By default the result has the scale's type."""
    dtype = scale.dtype if dtype is None else dtype
    exact = codes.dtype.itemsize == 1 and dtype == scale.dtype
    working = dtype if exact else T.computed(dtype)
    if T.is_integer(codes.dtype):
        steps = T.cast(centered(codes, zero_point), working)
    else:
        steps = T.cast(codes, working)
        if zero_point is not None and T.uniform_value(zero_point) != 0:
            steps = steps - T.cast(zero_point, working)
    return T.cast(steps * T.cast(scale, working), dtype)


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor, *, saturate: bool = True) -> Tensor:
    """`scale` and `zero_point` broadcast to `x`. The result has the zero point's type."""
    return to_codes(x / scale, zero_point, saturate=saturate)


def to_codes(steps: Tensor, zero_point: Tensor, *, saturate: bool = True) -> Tensor:
    """The codes nearest to `steps`, which are values in units of the scale."""
    dtype = zero_point.dtype
    steps = T.cast(steps, T.F64 if dtype.itemsize > 2 else T.computed(steps.dtype))
    if dtype in (T.U8, T.I8) and steps.dtype == T.F32:
        return T.to_byte(steps, zero_point)
    shifted = (T.rint(steps) if T.is_integer(dtype) else steps) + T.cast(zero_point, steps.dtype)
    if saturate or not dtype.name.startswith("float8"):
        shifted = T.clip(shifted, *T.limits(dtype))
    return T.cast(shifted, dtype)


def requantize(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    """Quantize int32 `sums` that are in units of `scale`."""
    return to_codes(T.cast(sums, T.F32) * T.cast(scale / y_scale, T.F32), y_zero_point)


def along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or zero point for all of `x`, or for each slice along `axis`, made to broadcast."""
    if parameter.size == 1:
        return T.reshape(parameter, ())
    require_rank(parameter, 1, "a scale or zero point")
    axis = T.normal_axis(axis, x.rank)
    return T.reshape(
        T.expand(parameter, [x.shape[axis]]), [x.shape[axis], *[1] * (x.rank - axis - 1)]
    )


@operator("QuantizeLinear", since=10, roles=roles.quantizing)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = _dtype_or(output_dtype, T.U8 if zero_point is None else zero_point.dtype)
    zero_point = T.constant(0, dtype) if zero_point is None else zero_point
    require_attribute(zero_point.dtype == dtype, f"the zero point must be of type {dtype}")
    working = _dtype_or(precision, scale.dtype if scale.dtype in _ARITHMETIC_TYPES else T.F32)
    aligned = _aligned(T.cast(x, working), T.cast(scale, working), zero_point, axis, block_size)
    return T.reshape(quantize(*aligned, saturate=bool(saturate)), x.shape)


@operator("DequantizeLinear", since=10, roles=roles.quantizing)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = _dtype_or(output_dtype, scale.dtype if scale.dtype in _ARITHMETIC_TYPES else T.F32)
    zero_point = T.constant(0, x.dtype) if zero_point is None else zero_point
    return T.reshape(dequantize(*_aligned(x, scale, zero_point, axis, block_size), dtype), x.shape)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # Both ends of the range in one pass: the greatest of each row, and of its negation.
    rows = T.reshape(x, (*x.shape[:-1], 1, *(x.shape[-1:] or (1,))))
    signed = rows * T.constant([[1], [-1]], x.dtype)
    others = [axis for axis in range(rows.rank) if axis != rows.rank - 2]
    ends = T.maximum(T.reduce("fmax", signed, others, keepdims=False), 0)
    most, least = T.take(ends, T.constant(0), 0), -T.take(ends, T.constant(1), 0)
    scale = T.where(T.equal(most, least), 1, (most - least) / 255)
    zero_point = T.cast(T.rint(T.clip(-least / scale, 0, 255)), T.U8)
    return quantize(x, scale, zero_point), scale, zero_point


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    a_zero_point = None if a_zero_point is None else _per_row(a_zero_point, a)
    b_zero_point = None if b_zero_point is None else _per_column(b_zero_point, b)
    return T.matmul(centered(a, a_zero_point), centered(b, b_zero_point))


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    scale = _per_row(a_scale, a) * _per_column(b_scale, b)
    return requantize(sums, scale, _per_row(y_scale, sums), _per_row(y_zero_point, sums))


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    x_zero_point = None if x_zero_point is None else T.reshape(x_zero_point, ())
    w_zero_point = None if w_zero_point is None else along(w_zero_point, w, 0)
    return conv(centered(x, x_zero_point), centered(w, w_zero_point), bias, **attributes)


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, bias, **attributes)
    scale = T.reshape(x_scale, ()) * along(w_scale, sums, 1)
    return requantize(sums, scale, T.reshape(y_scale, ()), T.reshape(y_zero_point, ()))


def _dtype_or(code: int, default: DType) -> DType:
    return dtype_of(code) if code else default


def _per_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    return along(parameter, matrix, -2) if parameter.rank < 2 else parameter


def _per_column(parameter: Tensor, matrix: Tensor) -> Tensor:
    return along(parameter, matrix, -1) if parameter.rank < 2 else parameter


def _aligned(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The same three, reshaped so that the scale and the zero point broadcast to `x`."""
    require_attribute(block_size >= 0, f"block_size cannot be negative, but is {block_size}")
    if block_size == 0 or scale.size == 1:
        return x, along(scale, x, axis), along(zero_point, x, axis)
    axis = T.normal_axis(axis, x.rank)
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks, whole = dims.ceildiv(size, block_size), size % block_size == 0

    def spread(parameter: Tensor) -> Tensor:
        if parameter.size == 1:
            return T.reshape(parameter, ())
        parameter = T.expand(parameter, (*outer, blocks, *inner))
        if whole:
            return T.unsqueeze(parameter, axis + 1)
        return T.remap(
            parameter, x.shape, lambda i: (*i[:axis], i[axis] // block_size, *i[axis + 1 :])
        )

    blocked = T.reshape(x, (*outer, blocks, block_size, *inner)) if whole else x
    return blocked, spread(scale), spread(zero_point)
