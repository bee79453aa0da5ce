"""Contractions that are better done as something else."""

from collections.abc import Sequence

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.fuse.graph import is_expression, typical_size
from onnxjit.lower.quantized import as_quantized
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv, MatMul
from onnxjit.tensor.core import node
from onnxjit.tensor.indexing import Gather
from onnxjit.tensor.movement import Reshape
from onnxjit.tensor.pointwise import Pointwise, is_call
from onnxjit.tensor.routing import Routes
from onnxjit.tensor.traversal import evaluate_fixed

_FEW_COLUMNS = 2
_LONG_ROW = 32
_NARROW_HEAD = 1024
"""Beside a product with more columns, transposing its rows costs little."""
_SMALL_TABLE = 1 << 15


def one_hot_as_gather(product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """`(labels == [0, 1, ...]) @ table` picks a row of the table, or else gives zeros."""
    if not isinstance(product.op, MatMul) or sources[1].rank != 2 or not sources[1].is_fixed:
        return None
    hot, table = sources
    if is_call(hot, "where") and list(map(T.uniform_value, hot.sources[1:])) == [1, 0]:
        hot = hot.sources[0]
    while is_call(hot, "cast"):
        hot = hot.sources[0]
    if not is_call(hot, "eq"):
        return None
    labels, classes = sorted(hot.sources, key=lambda source: source.is_fixed)
    count = dims.typical(table.shape[0])
    if not classes.is_fixed or labels.shape != (*hot.shape[:-1], 1) or classes.size != count:
        return None
    rows = evaluate_fixed(table)
    # Zero times an infinity in any row would be NaN.
    if (
        not np.array_equal(evaluate_fixed(classes).ravel(), np.arange(count))
        or not np.isfinite(rows).all()
    ):
        return None
    labels = T.squeeze(labels, -1)
    row = T.clip(T.cast(labels, T.I64), 0, count - 1)
    row = T.where(T.equal(T.cast(row, labels.dtype), labels), row, count)
    return T.take(T.constant(np.vstack([rows, np.zeros_like(rows[:1])])), row, 0)


def compute_on_the_table(result: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Pointwise work on rows picked from a small table is done once, on the table itself."""
    picked = [source for source in sources if not source.is_fixed]
    if not isinstance(result.op, Pointwise) or not picked or not T.is_float(result.dtype):
        return None
    gather = Gather((None, result.rank - 1))
    if any(x.op != gather or x.shape != result.shape or not x.sources[0].is_fixed for x in picked):
        return None
    table, rows = picked[0].sources
    if any(x.sources[1] is not rows or x.sources[0].shape != table.shape for x in picked):
        return None
    is_per_column = all(x.size in (1, x.shape[-1:] and x.shape[-1]) for x in sources if x.is_fixed)
    if (
        not is_per_column
        or dims.typical(table.size) > _SMALL_TABLE
        or table.shape[1] != result.shape[-1]
    ):
        return None
    operands = [T.reshape(x, [x.size]) if x.is_fixed else x.sources[0] for x in sources]
    return node(
        gather,
        [node(result.op, operands, table.shape, result.dtype), rows],
        result.shape,
        result.dtype,
    )


def route_to_gathered_matrices(product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """`table[choices]` times a vector each, as in mixtures of experts, needs no copy."""
    if not isinstance(product.op, MatMul) or sources[1].rank < 3:
        return None
    gather, batch = Gather((None, product.rank - 2, product.rank - 1)), product.shape[:-2]
    (left, right), count = sources, dims.product(batch)
    if left.op == gather and right.shape[-1] == 1:
        vectors, picked = right, left
    elif right.op == gather and left.shape[-2] == 1:
        vectors, picked = left, right
    else:
        return None
    table, choices = picked.sources
    if choices.shape != (*batch, 1, 1) or table.shape[1:] != picked.shape[-2:]:
        return None
    matrices = T.move_axis(table, 1, 2) if picked is left else table
    routes = Routes(T.reshape(choices, (count, 1)), table.shape[0])
    sent = routes.send(T.reshape(vectors, (count, matrices.shape[1])))
    return T.reshape(routes.bring_back(routes.multiply(sent, matrices)), product.shape)


def flatten_channels_last(product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A classifier flattens channel after channel. Its weights can take the images' own order."""
    if not isinstance(product.op, MatMul) or not isinstance(sources[0].op, Reshape):
        return None
    flat, weights = sources
    is_narrow = weights.rank == 2 and dims.typical(weights.shape[1]) <= _NARROW_HEAD
    if not (is_narrow and weights.is_fixed and weights.dtype == T.F32) or as_quantized(weights):
        return None
    [images] = flat.sources
    if not _has_channels_first(images) or flat.shape != (images.shape[0], weights.shape[0]):
        return None
    by_pixel = T.move_axis(T.reshape(weights, (*images.shape[1:], weights.shape[1])), 0, -2)
    rows = T.reshape(T.move_axis(images, 1, -1), flat.shape)
    return node(product.op, [rows, T.reshape(by_pixel, weights.shape)], product.shape, T.F32)


def _has_channels_first(images: Tensor) -> bool:
    """Whether its second axis seems to be a convolution's channels, which lie last in memory."""
    if images.rank < 3 or not dims.is_static(images.shape[1:]):
        return False
    origin = images
    while is_expression(origin) and origin.sources:
        origin = max(origin.sources, key=typical_size)
    return isinstance(origin.op, Conv) and images.shape[1] == origin.shape[-1] != images.shape[-1]


def few_columns_as_sums(contraction: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A tile's vectors run along the columns. With one or two, run them along the depth instead."""
    op = contraction.op
    if not isinstance(op, MatMul | Conv) or contraction.dtype != T.F32:
        return None
    left, right = sources[:2]
    depth, columns = right.shape[-2:]
    if columns not in range(1, _FEW_COLUMNS + 1) or dims.typical(depth) < _LONG_ROW:
        return None
    if isinstance(op, MatMul):
        right = T.move_axis(right, -1, -2)
        right = right if right.rank == 2 else T.unsqueeze(right, -3)
        return T.reduce("add", T.unsqueeze(left, -2) * right, [-1], keepdims=False)
    if op.groups > 1:
        return None
    windows = T.unsqueeze(op.patches(contraction.shape, *sources), left.rank - 1)
    weights = T.move_axis(right, -1, 0)
    if weights.is_fixed:
        weights = T.constant(evaluate_fixed(weights))
    return T.reduce("add", windows * weights, range(left.rank, windows.rank), keepdims=False)


def one_row_as_a_sum(product: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A matrix that is no weight must be packed for a tile, which a single row does not repay."""
    if not isinstance(product.op, MatMul) or product.dtype != T.F32:
        return None
    left, right = sources
    if right.is_fixed or right.rank > 2 or left.size != left.shape[-1]:
        return None
    return T.reshape(T.reduce("add", T.reshape(left, (left.size, 1)) * right, [0]), product.shape)
