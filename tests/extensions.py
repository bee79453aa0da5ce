"""One-node models in the ai.onnx.ml and com.microsoft domains, compared with ONNX Runtime."""

import numpy as np
from harness import run
from models import peer_answers
from onnx import helper, numpy_helper

ML, MS = "ai.onnx.ml", "com.microsoft"


class Fixed:
    """Marks an input as an initializer."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def one_node(domain, op, inputs, *, outputs=1, version=1, dynamic=1, **attributes):
    """A model and its feed. Inputs are arrays, `Fixed` or None; `dynamic` leading axes vary."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    given = [(name, x) for name, x in zip(names, inputs, strict=True) if name]
    feed = {name: np.asarray(x) for name, x in given if not isinstance(x, Fixed)}
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"{name}_{axis}" if axis < dynamic else size for axis, size in enumerate(x.shape)],
        )
        for name, x in feed.items()
    ]
    fixed = [numpy_helper.from_array(x.array, name) for name, x in given if name not in feed]
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    attributes = {
        name: numpy_helper.from_array(value.array) if isinstance(value, Fixed) else value
        for name, value in attributes.items()
    }
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    returned = [helper.make_empty_tensor_value_info(name) for name in results if name]
    graph = helper.make_graph([node], op, declared, returned, fixed)
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 21} | {domain: version}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def assert_like_ort(model, feed, *, tolerance=1e-5, steps=0):
    """Floats agree within `tolerance`, and quantized integers within so many `steps`."""
    for actual, expected in zip(run(model, feed), peer_answers(model, feed), strict=True):
        if not isinstance(expected, np.ndarray):
            assert actual == expected
            continue
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        elif steps:
            np.testing.assert_allclose(actual.astype(int), expected.astype(int), atol=steps)
            assert np.mean(actual != expected) < 0.05
        else:
            np.testing.assert_array_equal(actual, expected)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def codes(*shape, dtype=np.uint8, seed=0):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.random.default_rng([seed, *shape]).integers(least, most, shape, dtype, endpoint=True)
