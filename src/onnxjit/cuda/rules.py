"""Rewrites of primitives that suit a GPU. Each rule gives a replacement, or None."""

from collections.abc import Container, Sequence
from functools import partial
from typing import Literal

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.lower.rules import algebra, approximations, first_that_applies, reductions
from onnxjit.lower.rules.siblings import has_weights, merge_siblings
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Contraction, Conv, MatMul
from onnxjit.tensor.core import Parameter, node
from onnxjit.tensor.dtypes import F16, U16
from onnxjit.tensor.movement import View, base_of
from onnxjit.tensor.pointwise import is_call
from onnxjit.tensor.precision import demote
from onnxjit.tensor.traversal import evaluate_fixed, rewrite, walk_block
from onnxjit.tensor.widening import widen

type Precision = Literal["f32", "tf32", "fp16"]
"""What the operands of float32 contractions are rounded to."""

_LEAST_SCALE = 2**-10
_WHOLE_COLUMNS, _WORTH_PADDING = 8, 256


def apply_rules(block: Block, precision: Precision) -> Block:
    rules = [algebra.one_hot_as_gather, scale_after_product, depthwise_as_sums]
    block = rewrite(block, partial(first_that_applies, rules))
    block = rewrite(merge_siblings(block), partial(pad_columns, precision))
    block = widen(
        multiply_halves(block, [F16, T.F32] if precision == "fp16" else [F16]), converts_halves=True
    )
    rules = [
        partial(approximations.divide_by_multiplying, approximations.only_approximated(block)),
        reductions.reduce_rows_first,
    ]
    return rewrite(block, partial(first_that_applies, rules))


def scale_after_product(product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Exporters scale queries and keys, where a kernel that reads the scores does it for free."""
    if not isinstance(product.op, MatMul) or not T.is_float(product.dtype) or sources[1].is_fixed:
        return None
    operands, (left, right) = zip(*map(_unscaled, sources), strict=True)
    if left == right == 1:
        return None
    sums = T.promote(node(product.op, operands, product.shape, product.dtype))
    return demote(sums * (left * right), product.dtype)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    if isinstance(x.op, View):
        source, scale = _unscaled(x.sources[0])
        return node(x.op, [source], x.shape, x.dtype), scale
    for source, other in (x.sources, x.sources[::-1]) if is_call(x, "mul") else ():
        scale = T.uniform_value(other) or 0
        if _LEAST_SCALE <= scale <= 1 and source.shape == x.shape:
            return source, scale
    return x, 1


def depthwise_as_sums(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A filter that meets one channel waits for memory, and so is best fused with what follows."""
    if not isinstance(conv.op, Conv) or conv.op.groups == 1 or sources[1].shape[-2] != 1:
        return None
    patches, groups = conv.op.patches(conv.shape, *sources), conv.op.groups
    filters = T.reshape(sources[1], (*sources[1].shape[:-2], groups, conv.shape[-1] // groups))
    if filters.is_fixed:
        filters = T.constant(np.ascontiguousarray(evaluate_fixed(filters)))
    terms = T.promote(T.unsqueeze(patches, -1)) * T.promote(filters)
    sums = T.reduce("add", terms, range(conv.rank - 1, patches.rank - 1))
    return demote(T.reshape(sums, conv.shape), conv.dtype)


def pad_columns(precision: Precision, product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Tensor cores are slow on rows of odd lengths, as vocabularies give."""
    if not has_weights(product) or (precision == "f32" and product.dtype != F16):
        return None
    depth, columns = map(dims.typical, sources[1].shape)
    if columns % _WHOLE_COLUMNS == 0 or min(depth, columns) < _WORTH_PADDING:
        return None
    weights = np.pad(evaluate_fixed(sources[1]), [(0, 0), (0, -columns % _WHOLE_COLUMNS)])
    return T.narrow(T.matmul(sources[0], T.constant(weights)), -1, 0, columns)


def multiply_halves(block: Block, dtypes: Container[T.DType]) -> Block:
    """Contractions of these types read the bits of float16, and sum in float32.

    What they read is rounded for its other readers too, so that it is stored once.
    """

    def is_chosen(tensor: Tensor) -> bool:
        return isinstance(tensor.op, Contraction) and tensor.dtype in dtypes and not tensor.is_fixed

    operands = (x for tensor in filter(is_chosen, walk_block(block)) for x in tensor.sources)
    rounded = {x for x in map(base_of, operands) if not x.is_fixed and x not in block.results}
    bits: dict[Tensor, Tensor] = {}

    def halves(x: Tensor) -> Tensor:
        if x not in bits:
            if isinstance(x.op, View):
                bits[x] = node(x.op, [halves(x.sources[0])], x.shape, U16)
            else:
                bits[x] = T.bitcast(T.cast(x, F16), U16)
        return bits[x]

    def rule(tensor: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        if is_chosen(tensor):
            sums = node(tensor.op, list(map(halves, sources)), tensor.shape, T.F32)
            new = demote(sums, tensor.dtype)
        elif tensor in rounded and not isinstance(tensor.op, Parameter):
            new = node(tensor.op, sources, tensor.shape, tensor.dtype)
        else:
            return None
        if tensor not in rounded:
            return new
        decoded = T.cast(T.bitcast(halves(new), F16), tensor.dtype)
        bits[decoded] = bits[new]
        return decoded

    return rewrite(block, rule) if any(map(is_chosen, walk_block(block))) else block
