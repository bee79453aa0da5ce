"""float16 for a subgraph, as Casts: a strongly typed network computes in its tensors' types."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxjit.providers.interface import Subgraph

_CONTRACTIONS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FOLLOWERS = {
    "Add", "Clip", "Concat", "Flatten", "HardSigmoid", "HardSwish", "LeakyRelu", "MaxPool", "Mul",
    "PRelu", "Relu", "Reshape", "Sigmoid", "Slice", "Split", "Tanh", "Transpose",
}  # fmt: skip
"""They stay in float16 if their operands are. Sums, squares and exponentials would overflow."""
_LARGEST = float(np.finfo(np.float16).max)


def in_half_precision(subgraph: Subgraph) -> bytes:
    """The same model, with the same types for its inputs and outputs."""
    model = onnx.load_from_string(subgraph.onnx)
    graph = model.graph
    ports = (port for node in subgraph.nodes for port in (*node.inputs, *node.outputs) if port)
    floats = {port.name for port in ports if port.dtype == np.float32}
    fits = {w.name: _fits(w) for w in graph.initializer if w.name in floats}
    # A Cast after DequantizeLinear would keep TensorRT from computing in integers.
    barred = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    barred |= {name for name in fits if not fits[name]}
    suffix = "/half"
    while suffix.encode() in subgraph.onnx:
        suffix += "_"

    results: set[str] = set()
    narrowed: set[str] = set()

    def is_lowered(node: onnx.NodeProto) -> bool:
        operands = [name for name in node.input if name in floats]
        if not operands or not barred.isdisjoint(operands):
            return False
        is_square = node.op_type == "Mul" and len(set(operands)) == 1
        varying = {name for name in operands if name not in fits}
        follows = node.op_type in _FOLLOWERS and not is_square and varying <= results
        return follows or node.op_type in _CONTRACTIONS

    nodes = []
    for node in graph.node:
        if not is_lowered(node):
            nodes.append(node)
            continue
        for name in node.input:
            if name in floats and name not in results and name not in narrowed:
                nodes.append(_cast(name, name + suffix, TensorProto.FLOAT16))
                narrowed.add(name)
        made = [name for name in node.output if name in floats]
        for names in (node.input, node.output):
            names[:] = [name + suffix if name in floats else name for name in names]
        # TensorRT drops the Casts that nothing reads.
        nodes += [node, *(_cast(name + suffix, name, TensorProto.FLOAT) for name in made)]
        results.update(made)
    ordered = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(ordered)
    return bytes(model.SerializeToString())


def _fits(weight: TensorProto) -> bool:
    return bool(np.all(np.abs(numpy_helper.to_array(weight)) <= _LARGEST))


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)
