"""Letting a divided model's inputs and outputs stay on a GPU, where the CPU has no use for them."""

from collections.abc import Sequence
from dataclasses import replace

from onnxjit import tensor as T
from onnxjit.providers.steps import download, upload
from onnxjit.runtime.boundary import OpenPurpose
from onnxjit.runtime.program import Purpose
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.control import HostCall, Result
from onnxjit.tensor.core import Parameter, node
from onnxjit.tensor.traversal import rewrite, walk_block


def open_boundary(purpose: Purpose, block: Block) -> tuple[Purpose, Block]:
    """For a block whose inputs and outputs are all tensors of numbers."""
    names = {x: x.op.name for x in block.parameters if isinstance(x.op, Parameter)}
    prefix = "#" * max(map(len, names.values()), default=0)  # longer than any of the model's
    box_names = {x: f"{prefix} {name}" for x, name in names.items()}
    boxes: dict[Tensor, Tensor] = {}

    def upload_from_box(call: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        if not _copies_with(upload, call) or (x := call.sources[0]) not in names:
            return None
        if x not in boxes:
            boxes[x] = T.parameter(box_names[x], (), T.OBJECT)
        return node(call.op, [boxes[x]], call.shape, call.dtype)

    block = rewrite(replace(block, results=tuple(map(_box_of, block.results))), upload_from_box)
    read = {*block.results, *(source for x in walk_block(block) for source in x.sources)}
    outlines = {x: T.parameter(names[x], (0, *x.shape), T.BOOL) for x in boxes if x not in read}
    parameters = *(outlines.get(x, x) for x in block.parameters), *boxes.values()
    opened = OpenPurpose(
        **vars(purpose),
        boxed={box_names[x]: names[x] for x in boxes},
        outlined=frozenset(names[x] for x in outlines),
    )
    return opened, replace(block, parameters=parameters)


def _box_of(result: Tensor) -> Tensor:
    is_downloaded = isinstance(result.op, Result) and _copies_with(download, result.sources[0])
    return result.sources[0].sources[0] if is_downloaded else result


def _copies_with(function: object, call: Tensor) -> bool:
    is_copy = isinstance(call.op, HostCall) and call.op.function is function
    return is_copy and call.op.keywords["device"].holds_cuda_arrays  # type: ignore[attr-defined]
