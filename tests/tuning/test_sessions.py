"""Tuning through a session and through the commands."""

import json
import pickle

import numpy as np
import onnx
import pytest
from models import floats, parse
from typer.testing import CliRunner

import onnxjit
from onnxjit.cli import app
from onnxjit.jit.target import default
from onnxjit.kernels.gemm import Gemm

WEIGHTS, X = floats(64, 48), floats(30, 64)
SIGNATURE = "float32[~4,64] float32[64,48]"
STORED = {
    "ep": "CPUExecutionProvider",
    "validators": {"ONNXJIT_TUNING_FORMAT": "1", "CPU": default().cpu},
    "results": {"Gemm": {SIGNATURE: "block 48"}},
}


@pytest.fixture
def path(tmp_path):
    model = parse("g (float[n,64] x) => (y) { product = MatMul(x, w) \n y = Relu(product) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def blocks(monkeypatch):
    """The choice of block in each product that is compiled."""
    seen, emit = [], Gemm.emit
    monkeypatch.setattr(
        Gemm, "emit", lambda self, job: (seen.append(self.choice.block), emit(self, job))
    )
    return seen


def check(session):
    np.testing.assert_allclose(session.run(None, {"x": X})[0], (X @ WEIGHTS).clip(0), atol=1e-4)


def with_options(path, **options):
    return onnxjit.InferenceSession(path, providers=[("CPUExecutionProvider", options)])


def test_the_first_run_tunes(path):
    session = with_options(path, tunable_op_tuning_enable=1, tunable_op_max_tuning_duration_ms=1)
    assert session.get_tuning_results() == [STORED | {"results": {}}]
    with pytest.raises(onnxjit.InvalidArgument):
        session.run(None, {"x": X.T})
    check(session)
    [results] = session.get_tuning_results()
    assert list(results["results"]["Gemm"]) == [SIGNATURE]
    assert pickle.loads(pickle.dumps(session)).get_tuning_results() == [results]


def test_results_are_applied_and_the_first_stand(path, blocks):
    session = onnxjit.InferenceSession(path)
    session.set_tuning_results([STORED])
    session.set_tuning_results([STORED | {"results": {"Gemm": {SIGNATURE: "block 96"}}}])
    check(session)
    assert (blocks, session.get_tuning_results()) == ([0, 48], [STORED])
    check(onnxjit.InferenceSession(path))
    assert blocks == [0, 48]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"validators": STORED["validators"] | {"CPU": "z80"}}, "their CPU is 'z80'"),
        ({"validators": {"ORT_VERSION": "1.32"}}, "ONNXJIT_TUNING_FORMAT is None"),
        ({"results": {"Gemm": {SIGNATURE: 3}}}, "Gemm has no candidate 3"),
        ({"results": {"Sort": {}}}, "'Sort' is not a tunable operation"),
        ({"ep": "CUDAExecutionProvider"}, "they are for 'CUDAExecutionProvider'"),
        ({"results": None}, "each must be a dict"),
    ],
)
def test_unfit_results_are_reported_and_not_applied(path, change, message):
    session = onnxjit.InferenceSession(path)
    with pytest.warns(UserWarning, match=message):
        session.set_tuning_results([STORED | change])
    with pytest.raises(onnxjit.InvalidArgument, match=message):
        session.set_tuning_results([STORED, STORED | change], error_on_invalid=True)
    assert session.get_tuning_results()[0]["results"] == {}


def test_results_in_a_models_metadata(path, blocks):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"tuning_results": json.dumps([STORED])})
    check(onnxjit.InferenceSession(model.SerializeToString()))
    check(with_options(model.SerializeToString(), tunable_op_enable=False))
    assert blocks == [48, 0]
    onnx.helper.set_model_props(model, {"tuning_results": "[junk"})
    with pytest.warns(UserWarning, match="not applied"):
        check(onnxjit.InferenceSession(model.SerializeToString()))


def test_a_bad_option_is_named(path):
    with pytest.raises(onnxjit.InvalidArgument, match="tunable_op_enable must be 0 or 1, not 'on'"):
        with_options(path, tunable_op_enable="on")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_commands(path, tmp_path, blocks):
    results, tuned, compiled = (tmp_path / name for name in ("r.json", "tuned.onnx", "m.ojit"))
    assert "No kernel was tuned" in command("tune", path, "-o", results, "--seconds", 0)
    assert "with the winners" in command("tune", path, "-o", tuned, "--dim", "n=30")
    session = onnxjit.InferenceSession(tuned)
    assert list(session.get_tuning_results()[0]["results"]["Gemm"]) == [SIGNATURE]
    check(session)

    results.write_text(json.dumps([STORED]))
    command("compile", path, "-o", compiled, "--tuning", results)
    assert blocks[-1] == 48
    check(onnxjit.load_compiled(compiled))
