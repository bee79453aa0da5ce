"""Running a graph's operators on lazy tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops import registry
from onnxjit.tensor.scope import current_scope


def trace_model(model: ir.Model, shapes: Mapping[str, dims.Shape]) -> T.Block:
    """Trace the main graph in the current scope, for inputs of the given shapes."""
    inputs = [value for value in model.graph.inputs if value.name in shapes]
    values = {v: T.parameter(v.name, shapes[v.name], v.dtype.numpy()) for v in inputs}
    parameters = list(values.values())
    for initializer in model.graph.initializers.values():
        values.setdefault(initializer, T.constant(initializer.const_value.numpy()))
    for node in model.graph:
        _trace_node(node, values, model.opset_imports)
    return current_scope().block(parameters, [values[output] for output in model.graph.outputs])


def _trace_node(node: ir.Node, values: dict[ir.Value, Any], opsets: Mapping[str, int]) -> None:
    current_scope().origin = f"{node.op_type} node {node.name or node.outputs[0].name!r}"
    definition = registry.find(node.domain, node.op_type, opsets[node.domain])
    if definition is None:
        raise errors.NotImplemented(f"{current_scope().origin} is not supported")
    inputs = [None if value is None else values[value] for value in node.inputs]
    keywords = {name: _attribute(attribute) for name, attribute in node.attributes.items()}
    context = {"output_count": len(node.outputs), "opset": opsets[node.domain]}
    keywords |= {k: v for k, v in context.items() if k in definition.signature.parameters}
    results = definition.function(*inputs, **keywords)
    values.update(zip(node.outputs, results if isinstance(results, list | tuple) else [results]))


def _attribute(attribute: ir.Attr) -> Any:
    return attribute.value.numpy() if attribute.type == ir.AttributeType.TENSOR else attribute.value
