import pickle

import numpy as np
import onnx
import pytest
from models import assert_same, floats, peer_answers
from rewriting import build, operators, random_feed
from typer.testing import CliRunner

import onnxjit
from onnxjit.cli import app
from onnxjit.optimize import files

LEVELS = onnxjit.GraphOptimizationLevel


@pytest.fixture
def model():
    return build(
        """g (float[20,30] x) => (float[20,30] y) {
        t = Transpose(x) a = Add(t, k) b = Identity(a) y = Transpose(b) }""",
        k=floats(30, 20),
    )


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_the_command_reports_what_it_gained(path):
    output = path.with_name("out.onnx")
    result = CliRunner().invoke(app, ["optimize", str(path), "-o", str(output), "--explain"])
    lines = [line.split() for line in result.output.splitlines()]
    assert lines[-2:] == [["before", "4", "2", "4,800"], ["after", "1", "0", "0"]]
    assert "TransposeOptimizer applied 1" in result.output
    assert operators(onnx.load(output)) == {"Add": 1}
    assert sorted(path.parent.iterdir()) == [path, output]


def test_the_command_refuses_an_unknown_rule(path):
    result = CliRunner().invoke(app, ["optimize", str(path), "-o", str(path), "--disable", "Typo"])
    assert "there is no rule 'Typo'" in str(result.exception)


def test_large_weights_go_beside_the_model_even_in_place(model, path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_EMBEDDED", 2000)
    for _ in range(2):
        files.Optimized.of(path).save(path)
    assert path.stat().st_size < 1000 < path.with_name("model.onnx.data").stat().st_size
    feed = random_feed(model)
    assert_same(peer_answers(onnx.load(path), feed), peer_answers(model, feed))


def test_a_failed_write_leaves_nothing(path):
    (blocked := path.with_name("folder")).mkdir()
    with pytest.raises(onnxjit.NoSuchFile, match="cannot write"):
        files.Optimized.of(path).save(blocked)
    assert sorted(path.parent.iterdir()) == [blocked, path]


@pytest.mark.parametrize(
    ("level", "disabled", "nodes"),
    [
        (LEVELS.ORT_DISABLE_ALL, None, 4),
        (LEVELS.ORT_ENABLE_BASIC, None, 1),
        (LEVELS.ORT_ENABLE_ALL, ["TransposeOptimizer", "OnlyInOtherRuntimes"], 3),
    ],
)
def test_the_options_of_a_session(model, path, level, disabled, nodes):
    saved = path.with_name("saved.onnx")
    options = onnxjit.SessionOptions(graph_optimization_level=level)
    options.optimized_model_filepath = str(saved)
    session = onnxjit.InferenceSession(path, options, disabled_optimizers=disabled)
    assert operators(onnx.load(saved)).total() == nodes
    saved.unlink()
    feed = random_feed(model)
    assert_same(pickle.loads(pickle.dumps(session)).run(None, feed), peer_answers(model, feed))
    assert not saved.exists()


def test_errors_still_name_the_nodes_of_the_user():
    model = build("""g (float[3,4] x, int64[2] i) => (float[3,2] y) {
        t = Transpose(x) picked = Gather(t, i) y = Transpose(picked) }""")
    session = onnxjit.InferenceSession(model.SerializeToString())
    with pytest.raises(onnxjit.InvalidArgument, match="Gather node 'picked'"):
        session.run(None, {"x": floats(3, 4), "i": np.array([0, 9])})
