"""The node tests of the ONNX standard."""

import os
import pickle
import warnings

import numpy as np
import onnx
import pytest
from models import assert_same
from onnx.backend.test.loader import load_model_tests

KNOWN_FAILURES = {
    "Training operators are out of scope.": [
        "test_adagrad",
        "test_adagrad_multiple",
        "test_adam",
        "test_adam_multiple",
        "test_momentum",
        "test_momentum_multiple",
        "test_nesterov_momentum",
    ],
    "It expects the very numbers that NumPy's generator draws.": [
        "test_bernoulli",
        "test_bernoulli_expanded",
        "test_bernoulli_double",
        "test_bernoulli_double_expanded",
        "test_bernoulli_seed",
        "test_bernoulli_seed_expanded",
        "test_training_dropout",
        "test_training_dropout_default",
        "test_training_dropout_default_mask",
        "test_training_dropout_mask",
    ],
    "Its own graph is less accurate than it demands; onnx's evaluator fails it too.": [
        f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}"
        for dtype in ("float32", "float64")
        for axis in (-1, 0, 1)
        for version in ("", "_ver18")
    ],
    "It expects its reference's rounding error, 1.9e-7, where the exact answer is 0.": [
        "test_dft_inverse",
        "test_dft_inverse_opset19",
    ],
    "It counts what ceil_mode adds as padding, which neither onnxjit nor ONNX Runtime does.": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ],
}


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


def parameters(config, failures=KNOWN_FAILURES):
    def marks(name):
        reasons = (reason for reason, names in failures.items() if name in names)
        return [pytest.mark.xfail(reason=reason, strict=True) for reason in reasons]

    cases = sorted(cached_cases(config).items())
    return [pytest.param(case, id=name, marks=marks(name)) for name, case in cases]


def check(case, prepare):
    model, data_sets, rtol, atol = case
    prepared = prepare(model)
    for inputs, outputs in data_sets:
        for got, want in zip(prepared.run(inputs), outputs, strict=True):
            # As in the standard's own runner: one step of bfloat16 is more than the usual rtol.
            is_coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
            assert_same(got, want, max(rtol, 2**-6) if is_coarse else rtol, atol)
