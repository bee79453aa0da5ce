"""Checking that an optimized model is valid, keeps its answers, and has the expected nodes."""

import math
from collections import Counter

import numpy as np
import onnx
from models import assert_same, parse, peer_answers

import onnxjit


def build(text, opset=21, domains=None, **constants):
    model = parse(text, opset, **domains or {})
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def random_feed(model, seed=0):
    """A named size is 2 or 3."""
    rng = np.random.default_rng(seed)
    feed = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value if dim.dim_param == "" else 2 + seed for dim in tensor.shape.dim]
        drawn = {"f": rng.normal(size=shape), "b": np.full(shape, seed)}
        feed[value.name] = np.asarray(drawn.get(dtype.kind, rng.integers(0, 100, shape)), dtype)
    return feed


def optimized(model, **keywords):
    """The optimized model, once ONNX Runtime has given the same answers for both."""
    before = model.SerializeToString()
    result = onnxjit.optimize(model, **keywords)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    assert list(result.graph.output) == list(model.graph.output)
    for seed in (0, 1):
        feed = random_feed(model, seed)
        assert_same(peer_answers(result, feed), peer_answers(model, feed), rtol=1e-4, atol=1e-5)
    return result


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def operators(model):
    return Counter(node.op_type for graph in all_graphs(model.graph) for node in graph.node)


def transposed_bytes(model):
    """By the standard's own shape inference, for a model of static shapes."""
    total = 0
    for graph in all_graphs(onnx.shape_inference.infer_shapes(model, data_prop=True).graph):
        types = {v.name: v.type.tensor_type for v in (*graph.value_info, *graph.output)}
        for tensor in (types[node.output[0]] for node in graph.node if node.op_type == "Transpose"):
            itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            total += itemsize * math.prod(dim.dim_value for dim in tensor.shape.dim)
    return total
