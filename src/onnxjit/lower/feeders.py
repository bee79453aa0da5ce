"""Letting a depthwise convolution compute the convolution before it; see `FedDepthwise`."""

from dataclasses import replace

from onnxjit import dims
from onnxjit.kernels.base import CACHED_BYTES
from onnxjit.kernels.depthwise import Depthwise
from onnxjit.kernels.fed_depthwise import FedDepthwise, Lines
from onnxjit.kernels.gemm import Gemm
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.movement import View


def find_feeder(storage: Storage, x: Tensor) -> Launch | None:
    """The last step, if it is a product that writes a large image `x` for one reader, in order."""
    step, placement = storage.steps[-1] if storage.steps else None, storage.placements[x]
    if not (isinstance(step, Launch) and isinstance(step.kernel, Gemm) and x.rank == 4):
        return None
    end, index, image = step.kernel.epilogue, dims.counters(x.shape), dims.product(x.shape[1:])
    is_large = dims.bounds(image)[1] * x.dtype.itemsize >= CACHED_BYTES
    is_in_order = (
        placement.offset(index) == dims.flatten_index(index, x.shape)
        and (end.row.extent, end.column.extent) == (dims.product(x.shape[:-1]), x.shape[-1])
        and end.store.offset == end.row * x.shape[-1] + end.column
    )
    writes_it = step.operands[end.store.slot] is placement.buffer
    is_whole = placement.buffer.nbytes == x.size * x.dtype.itemsize
    return (
        step
        if is_large and is_in_order and writes_it and is_whole and _is_private(storage, x)
        else None
    )


def feed(storage: Storage, feeder: Launch, conv: Tensor, step: Launch) -> Launch:
    """The feeder's operands must be the first of the step's."""
    op, (x, weights, _), gemm, depthwise = conv.op, conv.sources, feeder.kernel, step.kernel
    assert isinstance(op, Conv) and isinstance(gemm, Gemm) and isinstance(depthwise, Depthwise)
    images, height, width, channels = x.shape
    lines = Lines(
        images,
        height,
        width,
        pixel_bytes=dims.typical(channels) * x.dtype.itemsize,
        result_height=conv.shape[1],
        stride=op.strides[0],
        before=op.before[0],
        span=(dims.typical(weights.shape[0]) - 1) * op.dilations[0] + 1,
    )
    storage.steps[-1] = replace(feeder, is_needed=1 - lines.should_slide)
    origins = (*feeder.origins, *step.origins)
    return replace(step, kernel=FedDepthwise(gemm, depthwise, lines), origins=origins)


def _is_private(storage: Storage, x: Tensor) -> bool:
    graph = storage.graph
    while len(graph.readers[x]) == 1 and x not in graph.results:
        if not isinstance(x.op, View):
            return True
        [x] = x.sources
    return False
