"""Reductions in a form that threads can share."""

from collections.abc import Sequence

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.tensor import Tensor
from onnxjit.tensor.reduction import Reduce

_LONG_REDUCTION = 4096
_LONG_ROW = 32


def reduce_rows_first(total: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """A long reduction over several axes has few results, and so few tasks; its rows are many."""
    op = total.op
    if not isinstance(op, Reduce) or len(op.axes) < 2:
        return None
    [x] = sources
    *outer, row = (dims.typical(x.shape[axis]) for axis in op.axes)
    if row < _LONG_ROW or row * dims.typical(dims.product(outer)) < _LONG_REDUCTION:
        return None
    return T.reduce(op.name, T.reduce(op.name, x, op.axes[-1:]), op.axes[:-1])
