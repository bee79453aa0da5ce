"""Standard operators under other names, or with their inputs in another form."""

from typing import Any

from onnxjit import tensor as T
from onnxjit.ops.arguments import require_attribute, static_integers
from onnxjit.ops.generators import number_range
from onnxjit.ops.padding import pad
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.ops.selection import unique
from onnxjit.ops.shapes import unsqueeze
from onnxjit.ops.transposed_convolution import conv_transpose
from onnxjit.tensor import Tensor


@operator("ExpandDims", domain=MICROSOFT)
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return unsqueeze(x, axis)


@operator("Range", domain=MICROSOFT)
def range_with_a_default_step(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return number_range(start, limit, T.constant(1, start.dtype) if delta is None else delta)


@operator("Pad", domain=MICROSOFT)
def pad_all_axes(
    x: Tensor, pads: Tensor, value: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    return pad(x, T.reshape(pads, [pads.size]), value, mode=mode)


@operator("Unique", domain=MICROSOFT)
def unique_in_order(x: Tensor) -> list[Tensor]:
    values, _, inverse, counts = unique(x, sorted=0)
    return [values, inverse, counts]


@operator("MatMulInteger16", domain=MICROSOFT)
def matmul_of_words(a: Tensor, b: Tensor) -> Tensor:
    dtype = T.U32 if a.dtype == b.dtype == T.U16 else T.I32
    return T.matmul(T.cast(a, dtype), T.cast(b, dtype))


@operator("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose_with_given_pads(
    x: Tensor,
    weights: Tensor,
    pads: Tensor | None = None,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    amounts = static_integers(pads, "the pads") or None
    return conv_transpose(x, weights, bias, pads=amounts, **attributes)


@operator("UnfoldTensor", domain=MICROSOFT)
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    """Windows along `dim`, whose elements lie along a new last axis."""
    require_attribute(step > 0, f"step must be positive, not {step}")
    axis = T.normal_axis(dim, x.rank)
    windows = T.window_count(x.shape[axis], size, step, 1)
    shape = (*x.shape[:axis], windows, *x.shape[axis + 1 :], size)
    return T.remap(x, shape, lambda i: (*i[:axis], i[axis] * step + i[-1], *i[axis + 1 : -1]))
