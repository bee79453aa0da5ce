"""Activation functions."""

import math

from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import in_float32, require_one_of, require_shape, scalar
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_LARGEST_F32 = T.limits(T.F32)[1]


@operator("Relu", roles=roles.elementwise)
def relu(x: Tensor) -> Tensor:
    return T.maximum(x, 0)


@operator("LeakyRelu", roles=roles.elementwise)
@in_float32
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    scaled = x * alpha
    # The larger of the two takes a single instruction.
    return T.where(scaled > x if 0 < alpha < 1 else x < 0, scaled, x)


@operator("PRelu", roles=roles.broadcasting)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return T.where(x < 0, x * slope, x)


@operator("ThresholdedRelu", roles=roles.elementwise)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return T.where(x > alpha, x, 0)


@operator("Clip", roles=roles.elementwise)
@in_float32
def clip_to_attributes(
    x: Tensor, *, min: float = -_LARGEST_F32, max: float = _LARGEST_F32
) -> Tensor:
    return T.clip(x, min, max)


@operator("Clip", since=11, roles=roles.elementwise)
def clip(x: Tensor, least: Tensor | None = None, most: Tensor | None = None) -> Tensor:
    if least is not None:
        x = T.maximum(x, scalar(least, "the minimum"))
    return x if most is None else T.minimum(x, scalar(most, "the maximum"))


@operator("Shrink", roles=roles.elementwise)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = T.promote(x) if T.is_float(x.dtype) else T.cast(x, T.F64)
    shrunk = T.where(wide < -lambd, wide + bias, T.where(wide > lambd, wide - bias, 0))
    return T.demote(shrunk, x.dtype)


@operator("Elu", roles=roles.elementwise)
@in_float32
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return T.where(x < 0, alpha * T.apply("expm1", x), x)


@operator("Selu", roles=roles.elementwise)
@in_float32
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", roles=roles.elementwise)
@in_float32
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return T.where(x < 0, alpha * T.apply("expm1", x / alpha), x)


@operator("HardSigmoid", roles=roles.elementwise)
@in_float32
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return T.clip(x * alpha + beta, 0, 1)


@operator("HardSwish", roles=roles.elementwise)
@in_float32
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish", roles=roles.elementwise)
@in_float32
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * T.sigmoid(x * alpha)


@operator("Gelu", roles=roles.elementwise)
@in_float32
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return x * 0.5 * (T.erf(x * math.sqrt(0.5)) + 1)
    # (1 + tanh(y)) / 2 is sigmoid(2y).
    slope = 2 * math.sqrt(2 / math.pi)
    return x * T.sigmoid(x * (x * x * (0.044715 * slope) + slope))


@operator("Softplus", roles=roles.elementwise)
@in_float32
def softplus(x: Tensor) -> Tensor:
    return relu(x) + T.apply("log1p", T.exp(-abs(x)))


@operator("Softsign", roles=roles.elementwise)
@in_float32
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@operator("Mish", roles=roles.elementwise)
@in_float32
def mish(x: Tensor) -> Tensor:
    # tanh(log(1 + e)) is n / (n + 2) with n = e(e + 2), and rounds to 1 long before x is 20.
    grown = T.exp(T.minimum(x, 20))
    n = grown * (grown + 2)
    return x * (n / (n + 2))


@operator("SwiGLU", roles=roles.broadcasting)
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(gate, alpha=alpha) * require_shape(value, gate.shape, "the second input")


@operator("GeGLU", roles=roles.broadcasting)
@in_float32
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    value = require_shape(value, gate.shape, "the second input")
    return gelu(gate, approximate=approximate) * value
