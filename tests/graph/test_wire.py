"""Large initializers bypass protobuf, with the same results and errors."""

from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import floats
from rewriting import build

from onnxjit import errors
from onnxjit.graph.load import load

LARGE = floats(64, 80)


def model_with(weights):
    return build("g () => (float[64,80] y) { y = Identity(w) }", small=floats(2), w=weights)


@pytest.mark.parametrize(
    "weights",
    [
        LARGE,
        (np.arange(40001) % 16 - 8).astype(ml_dtypes.int4),
        np.array([b"a long text" * 20] * 100, object),
    ],
)
def test_large_weights_keep_their_values(weights):
    model = load(model_with(weights).SerializeToString())
    assert list(model.ir.graph.initializers) == ["small", "w"]
    assert not model.external_data
    loaded = model.ir.graph.initializers["w"].const_value.numpy()
    np.testing.assert_array_equal(loaded.astype(weights.dtype), weights)


@pytest.mark.parametrize("rows", [63, 65])
def test_large_weights_must_fit_their_shape(rows):
    model = model_with(LARGE)
    model.graph.initializer[1].dims[0] = rows
    with pytest.raises(errors.InvalidGraph, match="'w' does not fit its type and shape"):
        load(model.SerializeToString())


def test_cuts_and_damage_give_only_our_errors():
    content, rng = model_with(LARGE).SerializeToString(), np.random.default_rng(0)
    structure = [*range(100), *range(len(content) - 60, len(content))]
    for at in structure:
        with pytest.raises((errors.InvalidProtobuf, errors.InvalidGraph)):
            load(content[:at])
        with suppress(errors.Error):
            load(content[:at] + rng.bytes(1) + content[at + 1 :])


def test_a_sparse_tensor_cannot_exhaust_memory():
    model = model_with(LARGE)
    parts = map(onnx.numpy_helper.from_array, (floats(1), np.array([0])), ("huge", ""), strict=True)
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**33]))
    with pytest.raises(errors.InvalidGraph, match="too large"):
        load(model.SerializeToString())
