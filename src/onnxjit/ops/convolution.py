"""Convolution."""

from collections.abc import Sequence
from typing import Any

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_attribute, require_one_of, require_rank, require_shape
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import slides_over, space_of
from onnxjit.tensor import Tensor


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Tensor:
    """`x` [N, C, *space] by `weights` [M, C / group, *kernel]; see `slides_over` for `window`."""
    slides = slides_over(space_of(x), kernel_of(weights, kernel_shape), **window)
    result = T.convolve(
        T.move_axis(x, 1, -1),
        T.permute(weights, [*range(2, weights.rank), 1, 0]),
        strides=[slide.stride for slide in slides],
        dilations=[slide.dilation for slide in slides],
        before=[slide.before for slide in slides],
        after=[slide.after for slide in slides],
        groups=group,
    )
    return T.move_axis(with_bias(result, bias), -1, 1)


@operator("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    require_one_of("activation", activation, ("none", "silu", "swish"))
    require_attribute(dilation > 0, f"dilation must be positive, not {dilation}")
    require_rank(x, 3, "the input")
    require_rank(weights, 3, "the weights")
    batch, channels, length = x.shape
    history = (batch, channels, (weights.shape[2] - 1) * dilation)
    T.require(dims.at_most(0, history[2]), "the kernel is empty")
    whole = T.concat(
        [T.full(history, 0, x.dtype) if past is None else T.expand(past, history), x], 2
    )
    groups = max(T.static_size(channels, "the number of channels"), 1)
    working = T.computed(x.dtype)
    bias = None if bias is None else T.cast(bias, working)
    y = conv(
        T.cast(whole, working), T.cast(weights, working), bias, group=groups, dilations=[dilation]
    )
    y = y if activation == "none" else y * T.sigmoid(y)
    return T.cast(y, x.dtype), T.narrow(whole, 2, length, history[2])


def kernel_of(weights: Tensor, kernel_shape: Sequence[int] | None) -> Sequence[dims.Size]:
    """The kernel's sizes, which the weights and the attribute must agree on."""
    kernel = space_of(weights)
    if kernel_shape:
        require_attribute(len(kernel_shape) == len(kernel), "kernel_shape does not fit the weights")
        for declared, actual in zip(kernel_shape, kernel, strict=True):
            T.require_equal(declared, actual, "kernel_shape and the sizes of the weights")
    return kernel_shape or kernel


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add one number to each channel, channels being last."""
    if bias is None:
        return x
    return x + require_shape(bias, x.shape[-1:], "the bias")
