"""Experimental operators that the standard dropped in version 1.5.

Models converted from Core ML, Keras and Caffe2 before then have them, and ONNX Runtime runs them.
"""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.activations import softplus
from onnxjit.ops.arguments import in_float32, require_attribute, require_rank
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor


@operator("Affine", roles=roles.elementwise)
@in_float32
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("Scale", roles=roles.elementwise)
@in_float32
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ScaledTanh", roles=roles.elementwise)
@in_float32
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return T.tanh(x * beta) * alpha


@operator("ParametricSoftplus", roles=roles.elementwise)
@in_float32
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@operator("ImageScaler")
@in_float32
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Tensor:
    require_rank(x, 4, "the input")
    if not bias:
        return x * scale
    T.require_equal(x.shape[1], len(bias), "the numbers of channels and of biases")
    return x * scale + T.reshape(T.constant(bias, x.dtype), (len(bias), 1, 1))


@operator("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is the height and the width to keep."""
    require_rank(x, 4, "the input")
    is_valid = len(border) == 4 and len(scale) in (0, 2) and min(*border, *scale) >= 0
    require_attribute(is_valid, "border must be four sizes, and scale two")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        length = scale[axis - 2] if scale else x.shape[axis] - before - after
        fits = dims.at_most(0, length) * dims.at_most(before + length, x.shape[axis])
        T.require(fits, "the crop does not fit in ", x.shape, error=errors.InvalidArgument)
        x = T.narrow(x, axis, before, length)
    return x
