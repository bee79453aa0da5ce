"""Sessions for the tests of the CUDA provider."""

import numpy as np
import onnx
from models import assert_same, parse, peer_answers

import onnxjit

CUDA = "CUDAExecutionProvider"


def graph(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def open_session(model, session_options=None, **options):
    providers = [(CUDA, {"min_operations_per_byte": 0} | options)]
    session = onnxjit.InferenceSession(model.SerializeToString(), session_options, providers)
    assert session.get_providers()[0] == CUDA
    return session


def on_cpu(session):
    """The operators that the GPU did not take."""
    parts = session.get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name != CUDA for node in part.get_nodes()]


def check(model, *feeds, tolerance=1e-5, **options):
    """Each feed is run once call by call, and once as a recorded graph, all of it on the GPU."""
    session = open_session(model, **options)
    assert on_cpu(session) == []
    for feed in feeds:
        expected = peer_answers(model, feed)
        for _ in range(2):
            assert_close(session.run(None, feed), expected, tolerance)
    return session


def assert_close(outputs, expected, tolerance=1e-5):
    """Relative to the largest finite element of each."""
    for got, want in zip(outputs, expected, strict=True):
        peak = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
        assert_same(got, want, 0, tolerance * peak)
