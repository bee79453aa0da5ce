"""The options that change a model, the log, and copies of sessions."""

import gc
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_same, floats, parse

import onnxjit

X, W, V = floats(3, 2), floats(2), floats(1, 2)
CPU = "CPUExecutionProvider"


def model():
    made = parse("m (float[?,2] x) => (float[?,2] y) { t = Add(x, w) y = Mul(t, v) }")
    made.graph.initializer.extend(map(onnx.numpy_helper.from_array, (W, V), "wv", strict=True))
    made.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return made


@pytest.fixture
def path(tmp_path):
    """Of a model with external data."""
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    onnx.save(model(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def copied(session):
    return pickle.loads(pickle.dumps(session))


@pytest.mark.parametrize("engine", [onnxjit, onnxruntime], ids=["onnxjit", "onnxruntime"])
def test_initializers_and_denoted_sizes_are_replaced(engine, path):
    options, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(-W)
    options.add_external_initializers(["w"], [value])
    options.add_free_dimension_override_by_denotation("data_batch", 3)
    session = engine.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [3, 2]
    assert_same(session.run(None, {"x": X}), [(X - W) * V])


def test_added_initializers_reach_copies_but_not_the_cache(path):
    onnxjit.InferenceSession(path)
    options = onnxjit.SessionOptions()
    options.add_initializer("w", onnxjit.OrtValue.ortvalue_from_numpy(-W))
    for given, want in ((copied(options), (X - W) * V), (None, (X + W) * V)):
        assert_same(copied(onnxjit.InferenceSession(path, given)).run(None, {"x": X}), [want])


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [("q", W, r"no initializers named \['q'\]"), ("w", V, r"'w' is float\[2\], not float\[1, 2\]")],
)
def test_an_initializer_must_fit(path, name, array, message):
    options = onnxjit.SessionOptions()
    options.add_initializer(name, onnxjit.OrtValue.ortvalue_from_numpy(array))
    with pytest.raises(onnxjit.InvalidArgument, match=message):
        onnxjit.InferenceSession(path, options)


def test_what_cannot_be_honoured_says_so():
    with pytest.raises(onnxjit.NotImplemented, match="custom_operator"):
        onnxjit.SessionOptions().register_custom_ops_library("libops.so")
    with pytest.warns(UserWarning, match="seed"):
        onnxjit.set_seed(1)


def test_providers_can_be_set_again(path):
    options = onnxjit.SessionOptions()
    options.add_provider(CPU, {"arena_extend_strategy": 1})
    session = onnxjit.InferenceSession(path, options)
    assert copied(session).get_provider_options() == {CPU: {"arena_extend_strategy": "1"}}
    with pytest.warns(UserWarning, match="ROCMExecutionProvider"):
        session.set_providers(["ROCMExecutionProvider", CPU])
    assert session.get_provider_options() == {CPU: {}}
    assert_same(session.run(None, {"x": X}), [(X + W) * V])


def test_the_log_is_silent_until_it_is_asked(capsys):
    source, messages = model().SerializeToString(), []
    onnxjit.InferenceSession(source)
    assert not capsys.readouterr().err
    onnxjit.InferenceSession(source, onnxjit.SessionOptions(log_severity_level=1, logid="mine"))
    assert capsys.readouterr().err.startswith("[I:onnxjit:mine] opened a model")
    unranked = parse("m (float[] x) => (y) { y = Neg(x) }").SerializeToString()
    onnxjit.set_default_logger_callback(lambda *record: messages.append(record[-1]), 1)
    try:
        session = onnxjit.InferenceSession(unranked)
        for x in (X, X.tolist()):
            session.run(None, {"x": x})
    finally:
        onnxjit.set_default_logger_callback(None)
        onnxjit.set_default_logger_severity(2)
    assert messages[1:] == ["this feed needed a further program"]


def test_a_copy_uses_the_same_files_where_it_finds_them(path):
    assert copied(onnxjit.InferenceSession(path))._model_path == str(path)


@pytest.mark.parametrize("is_deleted", [True, False], ids=["absent", "different"])
def test_a_copy_brings_its_files_where_it_does_not(path, is_deleted):
    pickled = pickle.dumps(onnxjit.InferenceSession(path))
    if is_deleted:
        shutil.rmtree(path.parent)
    else:
        path.with_name("m.data").write_bytes(np.zeros(4, "f").tobytes())
    session = copied(pickle.loads(pickled))
    assert_same(session.run(None, {"x": X}), [(X + W) * V])
    unpacked = Path(session._model_path)
    del session
    gc.collect()
    assert not unpacked.parent.exists()


def test_a_copy_has_the_model_that_the_session_opened(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx")
    session = onnxjit.InferenceSession(tmp_path / "m.onnx")
    onnx.save(parse("m (float[3,2] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    assert_same(copied(session).run(None, {"x": X}), [(X + W) * V])


def test_a_deployed_session_brings_its_file(command, tmp_path):
    command("compile m.onnx -o m.ojit")
    session = onnxjit.load_compiled("m.ojit")
    pickled = pickle.dumps(session)
    (tmp_path / "m.ojit").unlink()
    assert_same(pickle.loads(pickled).run(["j"], {"x": X.T, "k": [1, 2]}), [np.array([-1, -2])])
    with pytest.raises(onnxjit.Fail, match="has changed"):
        pickle.dumps(session)
