"""The end of a contraction's kernel: its fused pointwise work, and where the result goes."""

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.graph import Demand, Graph
from onnxjit.fuse.groups import Group
from onnxjit.fuse.reads import index_backward, index_forward
from onnxjit.kernels import expr as E
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.lower.placement import Placement, axis_order, in_order, new_buffer
from onnxjit.lower.reader import Reader
from onnxjit.lower.storage import Storage
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import MatMul


def lower_epilogue(
    storage: Storage, reader: Reader, group: Group, at: Index, loops: tuple[Symbol, ...], lanes: int
) -> Epilogue:
    """`at` is the contraction's index in terms of `loops`, which end with the row and the column.

    The result lies in the contraction's own order, unless its readers need another that vectors
    can store just as well. So the layout of a convolution spreads to all that follows it.
    """
    contraction, root = group.path[0], group.root
    total = reader.given[contraction] = E.Given(contraction.dtype, "total", loops)
    index = index_forward(group.path, at)
    value = reader.read(root, index)
    buffer = new_buffer(root)
    placement = Placement(
        buffer,
        lambda index: dims.flatten_index(index_backward(group.path, index), contraction.shape),
    )
    demand = storage.graph.demands.get(root, Demand.ANY)
    order = _wanted_order(storage.graph, root, placement, demand)
    wanted = in_order(buffer, root.shape, order)
    if order and dims.lane_stride(wanted.offset(index), loops[-1], lanes) == 1:
        placement = wanted
    if order := axis_order(placement, root.shape):
        placement = storage.joins.place(root, order)
    storage.placements[root] = placement
    return Epilogue(loops[-2], loops[-1], total, reader.store(placement, index, value))


def _wanted_order(
    graph: Graph, root: Tensor, natural: Placement, demand: Demand
) -> list[int] | None:
    if not natural.meets(demand, root.shape):
        return list(range(root.rank))
    order = axis_order(natural, root.shape)
    if order and any(
        isinstance(r.op, MatMul) and r.sources[1].rank > 2 for r in graph.readers[root]
    ):
        # Each head of attention reads one matrix, and does so faster if it lies in one piece.
        return sorted(order, key=lambda axis: min(axis, root.rank - 2))
    return None
