"""Every node test of the ONNX standard, through `onnxjit.backend`."""

import os
import pickle
import warnings

import numpy as np
import onnx
import pytest
from models import assert_same
from onnx.backend.test.loader import load_model_tests

import onnxjit

TRAINING = "training operators are out of scope"
OWN_GENERATOR = "expects the very numbers that NumPy's generator draws"

KNOWN_FAILURES = {}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def generate_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return {
        case.name: (case.model.SerializeToString(), plain(case.data_sets), case.rtol, case.atol)
        for case in cases
    }


def cached_cases(config):
    """Generating the cases is slow, and every process of a run needs them to collect."""
    if not hasattr(config, "cache"):
        return generate_cases()
    path = config.cache.mkdir("node_tests") / f"{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(pickle.dumps(generate_cases()))
        unfinished.replace(path)
    return pickle.loads(path.read_bytes())


def pytest_generate_tests(metafunc):
    def marks(name):
        reasons = (reason for reason, names in KNOWN_FAILURES.items() if name in names)
        return [pytest.mark.xfail(reason=reason, strict=True) for reason in reasons]

    cases = sorted(cached_cases(metafunc.config).items())
    parameters = [pytest.param(case, id=name, marks=marks(name)) for name, case in cases]
    metafunc.parametrize("case", parameters)


def test_node(case):
    model, data_sets, rtol, atol = case
    prepared = onnxjit.backend.prepare(model)
    for inputs, outputs in data_sets:
        for got, want in zip(prepared.run(inputs), outputs, strict=True):
            # As in the standard's own runner: one step of bfloat16 is more than the usual rtol.
            is_coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
            assert_same(got, want, max(rtol, 2**-6) if is_coarse else rtol, atol)
