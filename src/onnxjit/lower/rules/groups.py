"""Group normalization by channel.

Exporters spell it as work on a reshape that merges a few channels with all of space. With the
channels innermost in memory, that would fill few lanes; so the work is moved before the reshape.
"""

from collections.abc import Sequence

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.tensor import Tensor
from onnxjit.tensor.core import node
from onnxjit.tensor.movement import Permute, Reshape
from onnxjit.tensor.pointwise import Pointwise
from onnxjit.tensor.reduction import Reduce


def untranspose_groups(result: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """The layout solver may have put quantizing between two transposes, to move fewer bytes."""
    inner = sources[0].op if sources else None
    if not (isinstance(inner, Permute) and _is_grouped(grouped := sources[0].sources[0])):
        return None
    if isinstance(result.op, Permute):
        return T.permute(sources[0], result.op.order)
    if not isinstance(result.op, Pointwise) or any(other.rank for other in sources[1:]):
        return None
    x = grouped.sources[0]
    done = node(result.op, [x, *sources[1:]], x.shape, result.dtype)
    return T.permute(T.reshape(done, grouped.shape), inner.order)


def work_by_channel(result: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    op = result.op
    grouped = (
        next(filter(_is_grouped, sources), None) if isinstance(op, Pointwise | Reduce) else None
    )
    if grouped is None:
        return None
    x = grouped.sources[0]
    (batch, groups), channels = grouped.shape[:2], x.shape[1]
    if isinstance(op, Reduce):
        if op.axes != tuple(axis for axis in range(2, grouped.rank) if grouped.shape[axis] != 1):
            return None
        totals = T.reshape(
            T.reduce(op.name, x, range(2, x.rank)), [batch, groups, channels // groups]
        )
        return T.reshape(T.reduce(op.name, totals, [2]), result.shape)

    if result.shape != grouped.shape:
        return None

    def by_channel(source: Tensor) -> Tensor | None:
        if source.shape == grouped.shape:
            return T.reshape(source, x.shape) if _is_grouped(source) else None
        if source.size == 1:
            return T.reshape(source, ())
        shape = (1,) * (grouped.rank - source.rank) + source.shape
        per_channel = shape[2] == grouped.shape[2] == channels // groups
        if not (per_channel or shape[2] == 1) or any(size != 1 for size in shape[3:]):
            return None
        values = T.reshape(source, [shape[0], shape[1] * shape[2], *[1] * (x.rank - 2)])
        if values.shape[1] in (1, channels):
            return values
        # Unlike a view, a gather is stored, and so is read in whole vectors at each pixel.
        numbers = np.arange(dims.typical(values.shape[1])).reshape(-1, dims.typical(shape[2]))
        each = dims.typical(groups), dims.typical(channels // groups)
        return T.take(values, T.constant(np.broadcast_to(numbers, each).ravel()), 1)

    operands = [operand for source in sources if (operand := by_channel(source)) is not None]
    if len(operands) < len(sources):
        return None
    return T.reshape(node(op, operands, x.shape, result.dtype), result.shape)


def _is_grouped(y: Tensor) -> bool:
    """Whether `y` is [N, C, *space] as [N, groups, ...]."""
    if not isinstance(y.op, Reshape) or min(y.rank, y.sources[0].rank) < 3:
        return False
    (batch, channels), groups = y.sources[0].shape[:2], y.shape[1]
    is_static = isinstance(channels, int) and isinstance(groups, int)
    return (
        is_static and batch == y.shape[0] and groups not in (0, channels) and channels % groups == 0
    )
