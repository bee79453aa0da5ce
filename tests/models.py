"""Small models written in ONNX's text format, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime


def parse(text, opset=21, **domains):
    """Keywords import further domains; an underscore in one stands for a dot."""
    imports = {"": opset} | {name.replace("_", "."): n for name, n in domains.items()}
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{listed}]>\n{text}")


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def peer_answers(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_same(got, want, rtol=1e-5, atol=1e-6):
    """Compares arrays, None, and lists of those."""
    if want is None:
        assert got is None
    elif isinstance(want, list | tuple):
        assert isinstance(got, list | tuple)
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, rtol, atol)
    elif "float" in want.dtype.name:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def with_dead_column(shape, live=0.1, dead=1e-40):
    """A product whose first column of weights has decayed."""
    model = parse(f"m (float[n,{shape[0]}] x) => (float[n,{shape[1]}] y) {{ y = MatMul(x, w) }}")
    weights = np.full(shape, live, np.float32)
    weights[:, 0] = dead
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model
