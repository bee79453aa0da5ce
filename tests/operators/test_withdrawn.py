"""Operators that the standard dropped, but old models still have."""

import numpy as np
import pytest
from extensions import Fixed, assert_like_ort, normal, one_node
from harness import run

from onnxjit import errors

IMAGE = normal(2, 3, 7, 9)


def old_node(op, inputs, **attributes):
    return one_node("", op, inputs, version=8, dynamic=4, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Affine", [IMAGE], {"alpha": 0.5, "beta": -2.0}),
        ("Scale", [IMAGE], {"scale": 3.0}),
        ("ScaledTanh", [IMAGE], {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", [IMAGE * 50], {"alpha": 0.2, "beta": 5.0}),
        ("ImageScaler", [IMAGE], {"scale": 0.1, "bias": [1.0, -2.0, 3.0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 3, 0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 8]}),
        ("DynamicSlice", [IMAGE, np.int64([1, -3]), np.int64([99, -1]), Fixed([2, 3])], {}),
        ("MemcpyToHost", [IMAGE], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_ort(op, inputs, attributes):
    assert_like_ort(*old_node(op, inputs, **attributes))


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Crop", {"border": [5, 0, 5, 0]}, "does not fit"),
        ("Crop", {"border": [0, 5, 0, 0], "scale": [3, 3]}, "does not fit"),
        ("Crop", {"border": [-1, 0, 0, 0]}, "four sizes"),
        ("Crop", {"border": [1, 1]}, "four sizes"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, "channels and of biases"),
    ],
)
def test_what_does_not_fit_is_refused(op, attributes, message):
    with pytest.raises(errors.Error, match=message):
        run(*old_node(op, [IMAGE], **attributes))
