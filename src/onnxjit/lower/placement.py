"""Where each tensor's elements lie in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Index, Size, Symbol
from onnxjit.fuse.graph import Demand
from onnxjit.kernels import strides
from onnxjit.kernels.expr import Expr
from onnxjit.lower.steps import Buffer, Home
from onnxjit.runtime.handles import Handles
from onnxjit.tensor import Array, DType, Tensor
from onnxjit.tensor.traversal import evaluate_fixed


@dataclass(frozen=True)
class Placement:
    buffer: Buffer
    offset: Callable[[Index], Size]

    def meets(self, demand: Demand, shape: dims.Shape) -> bool:
        index = dims.counters(shape)
        if demand is Demand.DENSE:
            return self.offset(index) == dims.flatten_index(index, shape)
        if demand is Demand.ROWS and isinstance(index[-1], Symbol):
            return dims.stride_along(self.offset(index), index[-1]) == 1
        return True


def axis_order(placement: Placement, shape: dims.Shape) -> list[int] | None:
    """The order of axes, outermost first, if the placement is no more than one."""
    index = dims.counters(shape)
    offset, loops = placement.offset(index), [entry for entry in index if isinstance(entry, Symbol)]
    order = _order_by({loop: strides.typical_stride(offset, loop) for loop in loops}, index)
    return order if in_order(placement.buffer, shape, order).offset(index) == offset else None


def _order_by(steps: dict[Symbol, float], index: Index) -> list[int]:
    ranked = iter(
        strides.by_falling_stride([entry for entry in index if isinstance(entry, Symbol)], steps)
    )
    return [index.index(next(ranked)) if isinstance(e, Symbol) else a for a, e in enumerate(index)]


def machine_dtype(dtype: DType) -> DType:
    """Kernels move what they cannot compute with as integers."""
    if dtype == T.OBJECT:
        return T.I64
    is_native = dtype.kind in "biu" or dtype in (T.F32, T.F64)
    return dtype if is_native else np.dtype(f"u{dtype.itemsize}")


def new_buffer(tensor: Tensor, home: Home = Home.ARENA) -> Buffer:
    return Buffer(home, tensor.size * tensor.dtype.itemsize)


def weight_buffer(array: Array) -> Buffer:
    return Buffer(Home.WEIGHT, array.nbytes, array)


def in_order(buffer: Buffer, shape: dims.Shape, order: Sequence[int] | None = None) -> Placement:
    """Axes in the given order, outermost first; by default row-major."""
    axes = range(len(shape)) if order is None else order
    sizes = [shape[axis] for axis in axes]
    return Placement(buffer, lambda index: dims.flatten_index([index[a] for a in axes], sizes))


def natural_order(value: Expr, index: Index, demand: Demand) -> list[int]:
    """The order of axes in which the operands of `value` already lie, as far as `demand` allows."""
    if demand is Demand.DENSE:
        return list(range(len(index)))
    loops = [entry for entry in index if isinstance(entry, Symbol)]
    order = _order_by(strides.main_strides(value, loops), index)
    if demand is Demand.ROWS:
        order.append(order.pop(order.index(len(index) - 1)))
    return order


class Weights:
    """The fixed tensors that a program reads, in all of its blocks."""

    def __init__(self) -> None:
        self.handles = Handles()
        self._placements: dict[Tensor, Placement] = {}

    def place(self, tensor: Tensor) -> Placement:
        if tensor not in self._placements:
            array = evaluate_fixed(tensor)
            array = self.handles.encode(array) if array.dtype == T.OBJECT else array
            self._placements[tensor] = in_order(weight_buffer(array), tensor.shape)
        return self._placements[tensor]
