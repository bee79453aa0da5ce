import numpy as np
import onnx
import pytest
from models import assert_same, floats, parse

import onnxjit

A, B = floats(2, 3), floats(3)
MODEL = parse("m (float[2,3] a, float[3] b) => (float[2,3] y) { y = Sub(a, b) }")


def test_inputs_go_by_position_or_by_name():
    prepared = onnxjit.backend.prepare(MODEL, intra_op_num_threads=1)
    assert_same(prepared.run([A, B]), [A - B])
    assert_same(prepared.run({"b": B, "a": A})["y"], A - B)
    with pytest.raises(onnxjit.InvalidArgument, match="expected 2 inputs, got 3"):
        prepared.run([A, B, B])


def test_a_lone_node_runs_at_the_opset_that_is_asked_for():
    node = onnx.helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert_same(onnxjit.backend.run_node(node, [B], opset_version=11), [B[np.newaxis]])


def test_an_unknown_device_is_refused():
    assert onnxjit.backend.supports_device("CPU")
    with pytest.raises(onnxjit.InvalidArgument, match="NPU"):
        onnxjit.backend.run_model(MODEL, [A, B], "NPU")
