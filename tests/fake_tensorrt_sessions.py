"""Models and sessions for the tests of the TensorRT provider."""

import numpy as np
import onnx
from models import assert_same, floats, parse, peer_answers

import onnxjit

TENSORRT = "TensorrtExecutionProvider"


def open_session(model, **options):
    options = {"trt_min_operations_per_byte": 0} | options
    return onnxjit.InferenceSession(model.SerializeToString(), providers=[(TENSORRT, options)])


def placed(session):
    """The operators of each TensorRT partition."""
    parts = session.get_provider_graph_assignment_info()
    return [[n.op_type for n in part.get_nodes()] for part in parts if part.ep_name == TENSORRT]


def reasons(session):
    parts = session.get_provider_graph_assignment_info()
    return {node.op_type: node.reason for part in parts for node in part.get_nodes()}


def check(session, model, **feed):
    assert_same(session.run(None, feed), peer_answers(model, feed), atol=1e-5)


def with_weights(model, **weights):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def layer(rows="n", scale=1.0):
    model = parse(
        f"g (float[{rows}, 8] x) => (float[{rows}, 4] y) {{ h = MatMul(x, w) y = Relu(h) }}"
    )
    return with_weights(model, w=floats(8, 4) * np.float32(scale))


def reshaping():
    return parse("""g (float[12] x, int64[2] shape) => (float[a, b] y) {
        grid = Reshape(x, shape)
        y = Softmax(grid)
    }""")


def searching():
    return parse("""g (float[n] x) => (int64[1, k] y) {
        positive = Relu(x)
        found = NonZero(positive)
        y = Neg(found)
    }""")


def profile(least, usual, most):
    bounds = {"min": least, "opt": usual, "max": most}
    return {f"trt_profile_{bound}_shapes": text for bound, text in bounds.items()}
