"""The end of a contraction's kernel: its fused pointwise work, and where the result goes."""

from __future__ import annotations

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.graph import Demand
from onnxjit.fuse.groups import Group
from onnxjit.fuse.reads import index_backward, index_forward
from onnxjit.kernels import expr as E
from onnxjit.kernels.gemm import Epilogue
from onnxjit.kernels.strides import lane_stride
from onnxjit.lower.placement import Placement, axis_order, in_order, new_buffer
from onnxjit.lower.reader import Reader
from onnxjit.lower.storage import Storage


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
    if not placement.meets(storage.graph.demands.get(root, Demand.ANY), root.shape):
        dense = in_order(buffer, root.shape)
        if lane_stride(dense.offset(index), loops[-1], lanes) == 1:
            placement = dense
    if (order := axis_order(placement, root.shape)) and storage.graph.demands.get(
        root
    ) is not Demand.DENSE:
        placement = storage.place_in_join(root, order) or placement
    storage.placements[root] = placement
    return Epilogue(*loops[-2:], total, reader.store(placement, index, value))
