"""Operators that converters from other frameworks write in ONNX Runtime's domain."""

import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node

NODES = [
    ("ExpandDims", [normal(2, 3), Fixed(-2, np.int32)], {}),
    ("Range", [np.int32(2), np.int32(7)], {}),
    ("Range", [np.float32(2), np.float32(-1), np.float32(-0.5)], {}),
    ("Pad", [normal(2, 3), np.array([[0, 2, 1, -1]]), Fixed([5], np.float32)], {"dynamic": 0}),
    ("Pad", [normal(2, 3), Fixed([0, 2, 1, 1])], {"mode": "reflect"}),
    ("Unique", [np.float32([2, 1, 1, 3, 4, 3])], {"outputs": 3}),
    ("MatMulInteger16", [codes(2, 3, 9, dtype=np.int16) // 8, codes(9, 5, dtype=np.int16)], {}),
    (
        "ConvTransposeWithDynamicPads",
        [normal(1, 2, 4, 5), Fixed(normal(2, 3, 3, 3)), np.array([1, 0, 1, 2]), Fixed(normal(3))],
        {"strides": [2, 2], "dynamic": 0},
    ),
    ("UnfoldTensor", [normal(2, 10, 3)], {"dim": 1, "size": 4, "step": 3, "dynamic": 2}),
    ("UnfoldTensor", [normal(2, 5)], {"size": 5}),
]


@pytest.mark.parametrize(("name", "inputs", "settings"), NODES, ids=[node[0] for node in NODES])
def test_variant(name, inputs, settings):
    assert_like_ort(*one_node(MS, name, inputs, **settings))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(4, 7), (1, 3), (1, 1)])
def test_crop_and_resize(mode, size):
    regions = np.float32([[0, 0, 1, 1], [0.1, 0.3, 0.8, 1], [0.9, -0.2, 0.2, 1.3], [2, 2, 3, 3]])
    inputs = [normal(2, 3, 10, 12), regions, np.int32([1, 0, 1, 0]), Fixed(size, np.int32)]
    assert_like_ort(*one_node(MS, "CropAndResize", inputs, mode=mode, extrapolation_value=7.0))
