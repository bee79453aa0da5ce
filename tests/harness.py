"""Ways to run a model, for tests to compare."""

import numpy as np
import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.graph.trace import trace_model
from onnxjit.tensor.traversal import evaluate


def run(model, feed):
    """Trace a ModelProto and run its primitives' NumPy evaluators."""
    model, values, shapes = ir.from_proto(model), {}, {}
    for value in model.graph.inputs:
        if value.name in feed:
            actual = np.shape(feed[value.name])
            declared = value.shape or actual
            shapes[value.name] = tuple(
                n if isinstance(n, int) else dims.symbol(n.value or f"{value.name}.{axis}")
                for axis, n in enumerate(declared)
            )
            values |= {s: n for s, n in zip(shapes[value.name], actual, strict=True) if s != n}
    with T.tracing(speculate=True):
        block = trace_model(model, shapes)
    return evaluate(block, [np.asarray(feed[p.op.name]) for p in block.parameters], values)
