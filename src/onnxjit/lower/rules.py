"""Rewrites of primitives that suit the CPU's kernels. Each gives a replacement, or None."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxjit import tensor as T
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.core import node
from onnxjit.tensor.traversal import rewrite

_FEW_CHANNELS = 8


def apply_rules(block: Block) -> Block:
    return rewrite(block, pad_thin_convolution)


def pad_thin_convolution(conv: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """With few channels, pad the rows in memory, so that each row of a window is a single tap.

    With an unknown number, no padding can be prepared at compile time, so pad every axis.
    """
    op = conv.op
    if not isinstance(op, Conv):
        return None
    x, weights, fill = sources
    axes = range(x.rank - 2)
    if isinstance(x.shape[-1], int):
        if x.shape[-1] > _FEW_CHANNELS or op.groups > 1:
            return None
        axes = axes[-1:]
    before, after = (
        [n if a in axes else 0 for a, n in enumerate(side)] for side in (op.before, op.after)
    )
    padded = T.pad(x, [0, *before, 0], [0, *after, 0], fill)
    rest = {
        "before": tuple(0 if axis in axes else n for axis, n in enumerate(op.before)),
        "after": tuple(0 if axis in axes else n for axis, n in enumerate(op.after)),
    }
    return node(replace(op, **rest), [padded, weights, fill], conv.shape, conv.dtype)
