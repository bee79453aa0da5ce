"""Undoing NCHWc, the layout that ONNX Runtime's converter bakes into a file made for x86-64.

There, channels are padded to whole blocks, and each block lies innermost in memory. Here they stay
padded but in their plain order, so that ordinary operators can take the nodes over.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxjit import errors
from onnxjit.environment import CHANNEL_BLOCK
from onnxjit.ops.registry import MICROSOFT, ONNX
from onnxjit.tensor import Array

NCHWC = "com.microsoft.nchwc"
_BLOCKS = (8, 16)
_OPSETS_WITH_INPUTS = {"Slice": 10, "Pad": 11}
"""Before these, their settings were attributes."""


def unblock(graphs: Sequence[onnx.GraphProto], opset: int, what: str) -> None:
    """Each graph needs its `value_info`, and loses it."""
    rewrites = [_Rewrite(graph, opset) for graph in graphs]
    possible = [block for block in _BLOCKS if all(all(r.agreements(block)) for r in rewrites)]
    if not possible:
        raise ValueError("its channels fit no size of block")
    block = possible[0] if len(possible) == 1 else _stated_block(what)
    for rewrite in rewrites:
        rewrite.run(block)


def _stated_block(what: str) -> int:
    block = os.environ.get(CHANNEL_BLOCK, "")
    if block not in map(str, _BLOCKS):
        raise errors.InvalidGraph(
            f"{what} does not say for which CPU its weights were reordered. Set {CHANNEL_BLOCK} to"
            " 16 if it was converted on one with AVX-512, and else to 8; or convert it without"
            " `--target_platform amd64`."
        )
    return int(block)


class _Rewrite:
    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self._graph, self._opset = graph, opset
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {info.name: info.type.tensor_type.shape.dim for info in graph.value_info}
        self._blocked = _blocked_values(graph)

    def agreements(self, block: int) -> Iterator[bool]:
        """The file does not record the size of its blocks, but most models betray it."""
        for node in self._graph.node:
            if self._splits_blocks(node):
                shape = numpy_helper.to_array(self._weights[node.input[1]])
                yield len(shape) == 4 or shape[-1] == block
            elif (node.domain, node.op_type) == (NCHWC, "Conv"):
                filters, depth, *_ = self._weights[node.input[1]].dims
                yield filters % block == 0
                is_blocked = node.input[0] in self._blocked
                yield depth == 1 or depth % block == 0 if is_blocked else depth < block
            elif (node.domain, node.op_type) == (NCHWC, "ReorderOutput"):
                padded, channels = self._size(node.input[0], 1), _attributes(node)["channels"]
                yield padded in (0, channels + -channels % block)

    def run(self, block: int) -> None:
        convolutions = (n for n in self._graph.node if (n.domain, n.op_type) == (NCHWC, "Conv"))
        for name in {node.input[1] for node in convolutions}:
            plain = _plain_filters(numpy_helper.to_array(self._weights[name]), block)
            self._weights[name].raw_data = plain.tobytes()
        for node in list(self._graph.node):
            if self._splits_blocks(node):
                self._become(node, "Identity")
            elif node.domain == NCHWC:
                self._translate(node, block)
        self._graph.ClearField("value_info")

    def _splits_blocks(self, node: onnx.NodeProto) -> bool:
        """To broadcast, ONNX Runtime gives the blocks an axis of their own, and then joins them."""
        return node.op_type == "Reshape" and node.input[0] in self._blocked

    def _translate(self, node: onnx.NodeProto, block: int) -> None:
        given = _attributes(node)
        is_last = given.get("channels_last", 0)
        match node.op_type:
            case "Conv" if "activation" in given or len(node.input) > 3:
                node.domain, node.op_type = MICROSOFT, "FusedConv"
            case "Conv" | "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool":
                node.domain = ONNX
            case "ReorderInput":
                # If the count is unknown and does need padding, the next Conv reports it.
                missing = -self._size(node.input[0], 3 if is_last else 1) % block
                if is_last:
                    self._split_off(node, "Transpose", perm=[0, 3, 1, 2])
                self._become(node, "Pad", pads=[0, 0, 0, 0, 0, missing, 0, 0])
            case "ReorderOutput":
                if is_last:
                    self._split_off(node, "Transpose", perm=[0, 2, 3, 1])
                axis = 3 if is_last else 1
                self._become(node, "Slice", starts=[0], ends=[given["channels"]], axes=[axis])
            case "Upsample":
                self._upsample(node, given)

    def _upsample(self, node: onnx.NodeProto, given: dict[str, Any]) -> None:
        scales, mode = np.array(given["scales"], np.float32), given.get("mode", "nearest")
        if self._opset < 11:
            self._become(node, "Resize" if self._opset == 10 else "Upsample", scales, mode=mode)
            return
        coordinates = given.get("coordinate_transformation_mode", "asymmetric")
        settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        self._become(node, "Resize", scales[:0], scales, mode=mode, **settings)

    def _split_off(self, node: onnx.NodeProto, op_type: str, **settings: Any) -> None:
        """Put a new node between `node` and its input."""
        name = f"{node.output[0]}/{op_type}"
        self._graph.node.append(helper.make_node(op_type, node.input[:1], [name], **settings))
        node.input[0] = name

    def _become(
        self, node: onnx.NodeProto, op_type: str, *constants: Array, **settings: Any
    ) -> None:
        """Turn `node` into a standard one, which keeps only its first input."""
        if op_type in _OPSETS_WITH_INPUTS and self._opset >= _OPSETS_WITH_INPUTS[op_type]:
            constants, settings = tuple(np.array(v, np.int64) for v in settings.values()), {}
        names = [f"{node.output[0]}/constant{n}" for n in range(len(constants))]
        self._graph.initializer.extend(map(numpy_helper.from_array, constants, names, strict=True))
        inputs = [node.input[0], *names]
        node.CopyFrom(helper.make_node(op_type, inputs, node.output, node.name, **settings))

    def _size(self, value: str, axis: int) -> int:
        """0 if it is unknown."""
        shape = self._shapes.get(value, ())
        return shape[axis].dim_value if axis < len(shape) else 0


def _blocked_values(graph: onnx.GraphProto) -> set[str]:
    """Standard nodes that work element by element, or join channels, pass the layout on."""
    computed_from = defaultdict(list)
    pending: list[str] = []
    for node in graph.node:
        if node.domain != NCHWC:
            for name in node.input:
                computed_from[name].append(node)
        elif node.op_type != "ReorderOutput":
            pending += node.output
    blocked = set()
    while pending:
        blocked.add(name := pending.pop())
        pending += (result for node in computed_from.pop(name, ()) for result in node.output[:1])
    return blocked


def _plain_filters(stored: Array, block: int) -> Array:
    """Filters are always in blocks, and their depth is too unless it is less than one."""
    filters, depth, height, width = stored.shape
    inner = block if depth >= block else 1
    blocks = stored.reshape(filters // block, depth // inner, height, width, inner, block)
    return blocks.transpose(0, 5, 1, 4, 2, 3).reshape(stored.shape)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
