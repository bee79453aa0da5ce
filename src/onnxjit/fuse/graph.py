"""A block's tensors, with what fusion needs to know about each."""

import math
from collections import defaultdict
from enum import IntEnum

from onnxjit import dims
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.core import Constant, Sizes
from onnxjit.tensor.indexing import Bounded, Gather
from onnxjit.tensor.movement import Iota, Movement, View
from onnxjit.tensor.pointwise import Pointwise
from onnxjit.tensor.reduction import Reduce
from onnxjit.tensor.traversal import walk_block

_SMALL_WEIGHT_BYTES = 256 << 10


class Demand(IntEnum):
    """How a tensor must lie in memory for a reader that cannot compute it on the fly."""

    ANY = 0
    ROWS = 1
    """Neighbours along the last axis are neighbours in memory."""
    DENSE = 2
    """Row-major, in a buffer of its own."""


def is_expression(tensor: Tensor) -> bool:
    """Whether any one element can be computed inside another kernel."""
    return isinstance(tensor.op, Pointwise | Movement | Reduce | Gather | Bounded | Iota | Sizes)


def typical_size(tensor: Tensor) -> int:
    """An axis that is empty at typical sizes must not hide how long the others are."""
    return math.prod(max(1, dims.typical(size)) for size in tensor.shape)


class Graph:
    def __init__(self, block: Block) -> None:
        everything = walk_block(block)
        self.weights = _weights(everything)
        """The tensors that are computed at compile time, if anything reads them."""
        self.readers: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        self.demands = dict.fromkeys(block.results, Demand.DENSE)
        self.results = set(block.results)
        needed = {*block.results, *block.definers}
        for tensor in reversed(everything):
            if tensor in needed and tensor not in self.weights:
                needed.update(self._record_reads(tensor))
        self.order = [t for t in everything if t in needed and t not in self.weights]
        self.position = {tensor: number for number, tensor in enumerate(self.order)}

    def _record_reads(self, tensor: Tensor) -> list[Tensor]:
        if isinstance(tensor.op, Contraction):
            left, *others = tensor.sources
            demands = {other: Demand.ANY for other in others if not other.is_fixed}
            demands[left] = Demand.ROWS
            sources = list(demands)
        else:
            sources = list(dict.fromkeys(tensor.sources))
            demands = {} if is_expression(tensor) else dict.fromkeys(sources, Demand.DENSE)
        for source in sources:
            self.readers[source].append(tensor)
        for source, demand in demands.items():
            self.demands[source] = max(demand, self.demands.get(source, demand))
        return sources


def _weights(tensors: list[Tensor]) -> set[Tensor]:
    """The fixed tensors, but for views and what is much larger than the constants it comes from."""
    weights: set[Tensor] = set()
    source_bytes: dict[Tensor, int] = {}
    for tensor in (tensor for tensor in tensors if tensor.is_fixed):
        size = typical_size(tensor) * tensor.dtype.itemsize
        if isinstance(tensor.op, Constant):
            source_bytes[tensor] = size
        else:
            source_bytes[tensor] = max((source_bytes[s] for s in tensor.sources), default=0)
        is_small = size <= max(source_bytes[tensor], _SMALL_WEIGHT_BYTES)
        if not is_expression(tensor) or (is_small and not isinstance(tensor.op, View | Iota)):
            weights.add(tensor)
    return weights
