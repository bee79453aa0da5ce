"""Operators on 8-bit tensors. Most dequantize, apply a standard operator and quantize again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops import activations, pooling, quantization, roles
from onnxjit.ops.arguments import require_rank, scalar
from onnxjit.ops.matrices import transposed
from onnxjit.ops.quantization import along, matmul_integer
from onnxjit.ops.recurrent import lstm
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.ops.shapes import flatten
from onnxjit.tensor import DType, Tensor

operator("QuantizeLinear", domain=MICROSOFT, roles=roles.quantizing)(quantization.quantize_linear)
operator("DequantizeLinear", domain=MICROSOFT, roles=roles.quantizing)(
    quantization.dequantize_linear
)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = T.cast(matmul_integer(a, b, a_zero_point, b_zero_point), T.F32)
    a_unit, b_unit = (T.reshape(s, ()) if s.size == 1 else s for s in (a_scale, b_scale))
    y = sums * (T.promote(a_unit) * T.promote(b_unit))
    return T.demote(y if bias is None else y + T.promote(bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = quantization.dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@operator("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, 2, "A")
    require_rank(b, 2, "B")
    a, b = transposed(a) if transA else a, transposed(b) if transB else b
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    sums = sums if c is None else sums + c
    scale = alpha * scalar(a_scale, "a_scale") * along(b_scale, sums, 1)
    if y_scale is None:
        return T.cast(sums, T.F32) * scale
    return quantization.requantize(sums, scale, *_per_tensor(y_scale, y_zero_point, a.dtype))


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    **attributes: Any,
) -> list[Tensor]:
    """The input is quantized as a whole, and the hidden state anew at each step."""

    def weights(codes: Tensor, *parameters: Tensor) -> Tensor:
        require_rank(codes, 3, "a tensor of weights")
        scale, zero_point = (T.unsqueeze(p, *range(1, 4 - p.rank)) for p in parameters)
        return transposed(quantization.dequantize(codes, scale, zero_point))

    w, r = weights(w, w_scale, w_zero_point), weights(r, r_scale, r_zero_point)
    return lstm(
        x, w, r, b, lengths, initial_h, initial_c, peepholes, is_quantized=True, **attributes
    )


@operator("QLinearConv", domain=MICROSOFT)
def qlinear_conv(x: Tensor, *others: Tensor, channels_last: int = 0, **attributes: Any) -> Tensor:
    return _in_layout(
        x, channels_last, lambda x: quantization.qlinear_conv(x, *others, **attributes)
    )


@operator("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(x: Tensor, **attributes: Any) -> Tensor:
    return _in_layout(x, 1, lambda x: pooling.max_pool(x, **attributes)[0])


@operator("QLinearConcat", domain=MICROSOFT, roles=roles.along(0, data=slice(2, None, 3)))
def qlinear_concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    message = "each input needs a scale and a zero point"
    T.require(int(len(inputs) % 3 == 0 < len(inputs)), message, error=errors.InvalidGraph)
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return T.concat([_recoded(*triple, y_scale, y_zero_point) for triple in triples], axis)


@operator("QLinearWhere", domain=MICROSOFT, roles=roles.broadcasting)
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    x = _recoded(x, x_scale, x_zero_point, z_scale, z_zero_point)
    return T.where(condition, x, _recoded(y, y_scale, y_zero_point, z_scale, z_zero_point))


def _define_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=MICROSOFT, roles=roles.broadcasting)
    def on_codes(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(_values(a, a_scale, a_zero_point), _values(b, b_scale, b_zero_point))
        return quantization.quantize(y, *_per_tensor(y_scale, y_zero_point, a.dtype))


def _define_unary(
    name: str, function: Callable[..., Tensor], declared: roles.Declaration | None = None
) -> None:
    @operator(name, domain=MICROSOFT, roles=declared)
    def on_codes(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        values = _values(x, x_scale, x_zero_point)
        y = _in_layout(values, channels_last, lambda x: function(x, **attributes))
        return quantization.quantize(y, *_per_tensor(y_scale, y_zero_point, x.dtype))


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    """`opset` is an attribute here: that of the Softmax which was quantized."""
    if opset >= 13:
        return T.softmax(x, axis)
    return T.reshape(T.softmax(flatten(x, axis=axis), 1), x.shape)


def _softmax_roles(site: roles.Site) -> roles.Roles | None:
    [opset] = site.integers("opset") or [1]
    return (roles.along if opset >= 13 else roles.trailing)(-1)(site)


def _pool_roles(site: roles.Site) -> roles.Roles:
    """It can change between channels first and channels last."""
    found, is_last = roles.elementwise(site), site.integers("channels_last") == [1]
    axes = tuple(range(1, found.rank))
    other = (0, *axes[-1:], *axes[:-1]) if is_last else (0, *axes[1:], *axes[:1])
    turned = {"channels_last": int(not is_last)}
    return replace(found, busy=frozenset(axes), turned=turned, allows=other.__eq__)


_define_binary("QLinearAdd", Tensor.__add__)
_define_binary("QLinearMul", Tensor.__mul__)
_define_unary("QLinearSigmoid", T.sigmoid, roles.elementwise)
_define_unary("QLinearLeakyRelu", activations.leaky_relu, roles.elementwise)
_define_unary("QLinearSoftmax", _softmax, _softmax_roles)
_define_unary("QLinearAveragePool", pooling.average_pool, _pool_roles)
_define_unary("QLinearGlobalAveragePool", pooling.global_average_pool, _pool_roles)


def _per_tensor(scale: Tensor, zero_point: Tensor | None, dtype: DType) -> tuple[Tensor, Tensor]:
    zero_point = T.constant(0, dtype) if zero_point is None else zero_point
    return scalar(scale, "a scale"), scalar(zero_point, "a zero point")


def _values(codes: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantization.dequantize(codes, *_per_tensor(scale, zero_point, codes.dtype))


def _recoded(
    codes: Tensor, scale: Tensor, zero_point: Tensor, new_scale: Tensor, new_zero_point: Tensor
) -> Tensor:
    new = _per_tensor(new_scale, new_zero_point, codes.dtype)
    if new == _per_tensor(scale, zero_point, codes.dtype):
        return codes
    return quantization.quantize(_values(codes, scale, zero_point), *new)


def _in_layout(x: Tensor, channels_last: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function that expects channels first."""
    return T.move_axis(function(T.move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)
