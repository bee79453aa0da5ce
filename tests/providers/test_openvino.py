import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import openvino
import pytest
from models import assert_same, floats, parse
from providers_for_tests import CPU, EAGER, open_with, placement, reasons

from onnxjit import errors

OPENVINO = "OpenVINOExecutionProvider"


def with_weights(text, **arrays):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


def layer(weights, slope=0.1):
    text = f"""g (float[n, 16] x) => (float[n, 8] y) {{
        p = MatMul(x, w)  y = LeakyRelu <alpha = {slope}> (p)
    }}"""
    return with_weights(text, w=weights)


def checked(model, feed, **options):
    session = open_with(model, (OPENVINO, options))
    assert_same(session.run(None, feed), open_with(model).run(None, feed), atol=1e-5)
    return session


@pytest.mark.parametrize("excluded", ["NonMaxSuppression", ""])
def test_a_detector_gives_the_answers_of_the_cpu(excluded):
    model = with_weights(
        """g (float[1, 16, 32, 32] image) => (int64[?, 3] kept, float[1, 6, ?] best) {
            features = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, w)
            hidden = Relu(features)
            head = Conv(hidden, v)
            flat = Reshape(head, rows)
            squashed = Sigmoid(flat)
            corners, scores = Split <axis = 1> (squashed, parts)
            boxes = Transpose <perm = [0, 2, 1]> (corners)
            kept = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap)
            numbers = Gather <axis = 1> (kept, last)
            best = Gather <axis = 2> (squashed, numbers)
        }""",
        w=floats(64, 16, 3, 3) / 12,
        v=floats(6, 64, 1, 1) / 8,
        rows=np.array([1, 6, -1]),
        parts=np.array([4, 2]),
        most=np.array([9]),
        overlap=np.float32([0.3]),
        last=np.array(2),
    )
    session = checked(model, {"image": floats(1, 16, 32, 32)}, op_types_to_exclude=excluded)
    (provider, taken), (cpu, left) = placement(session)
    assert (provider, cpu) == (OPENVINO, CPU) and taken.startswith("Conv Relu Conv")
    assert ("NonMaxSuppression" in left) == bool(excluded)


def test_wide_numbers_and_unknown_operators_stay_on_the_cpu():
    model = parse(
        """g (int64[2] i, double[2] d, float[2, 2] x) => (int64[2] j, double[2] e, float[2, 2] y) {
            j = Add(i, i)  e = Add(d, d)
            a = Sin(x)  b = ai.onnx.ml.Binarizer(a)  y = Cos(b)
        }""",
        ai_onnx_ml=3,
    )
    feed = {"i": np.array([2**40, 1]), "d": np.array([1e300, 1]), "x": floats(2, 2)}
    session = checked(model, feed, **EAGER)
    assert placement(session)[:2] == [(OPENVINO, "Sin"), (OPENVINO, "Cos")]
    why = reasons(session)
    assert "int64" in why["j"] and "float64" in why["e"] and "Binarizer" in why["b"]


def test_what_it_would_compute_differently_stays_on_the_cpu():
    model = with_weights(
        """g (float[1, 1, 8, 8] x) => (float[1, 1, 4, 4] y, float[1, 1, 4, 4] z) {
            y = Resize <mode = "linear"> (x, "", half)
            z = Resize <mode = "linear", antialias = 1> (x, "", half)
        }""",
        half=np.float32([1, 1, 0.5, 0.5]),
    )
    assert list(reasons(checked(model, {"x": floats(1, 1, 8, 8)}, **EAGER))) == ["z"]


def test_threads_share_a_session_at_any_sizes():
    session, weights = open_with(layer(floats(16, 8), 1.0), OPENVINO), floats(16, 8)
    xs = [floats(n % 9, 16) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        ys = list(pool.map(lambda x: session.run(None, {"x": x})[0], xs))
    assert_same(ys, [x @ weights for x in xs], atol=1e-5)


def test_an_engine_is_reused_only_for_the_same_content(tmp_path, monkeypatch):
    def compile_model(*arguments, original=openvino.Core.compile_model):
        builds.append(arguments)
        return original(*arguments)

    def is_built(model, **options):
        builds.clear()
        checked(model, {"x": floats(2, 16)}, cache_dir=tmp_path, **options)
        return bool(builds)

    builds, weights = [], floats(16, 8)
    monkeypatch.setattr(openvino.Core, "compile_model", compile_model)
    assert is_built(layer(weights))
    assert not is_built(layer(weights))
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert is_built(layer(weights))
    assert is_built(layer(weights, slope=0.2))
    weights[15, 7] = np.nextafter(weights[15, 7], 9)
    assert is_built(layer(weights))
    assert len(list(tmp_path.iterdir())) == 3


def test_by_default_nothing_is_written_and_no_telemetry_is_loaded(tmp_path):
    script = f"""if True:
        import sys, onnxjit
        session = onnxjit.InferenceSession(sys.stdin.buffer.read(), providers=["{OPENVINO}"])
        assert session.get_providers()[0] == "{OPENVINO}"
        assert not any(m for name, m in sys.modules.items() if name.startswith("openvino_telem"))
    """
    model = layer(floats(16, 8)).SerializeToString()
    env = os.environ | dict.fromkeys(["HOME", "TMPDIR", "ONNXJIT_CACHE_DIR"], str(tmp_path))
    subprocess.run([sys.executable, "-c", script], input=model, cwd=tmp_path, env=env, check=True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_bad_options():
    with pytest.raises(errors.InvalidArgument, match="precision"):
        open_with(layer(floats(16, 8)), (OPENVINO, {"precision": "FP4"}))
    with pytest.warns(UserWarning, match="cannot start.*ABACUS"):
        session = open_with(layer(floats(16, 8)), (OPENVINO, {"device_type": "ABACUS"}))
    assert session.get_providers() == [CPU]


def test_signals_survive_sessions_that_end_out_of_order(tmp_path):
    onnx.save(layer(floats(16, 8)), tmp_path / "model.onnx")
    script = f"""if True:
        import gc, signal, onnxjit
        sessions = [onnxjit.InferenceSession("model.onnx", providers=["{OPENVINO}"]) for _ in "abc"]
        while sessions:
            del sessions[0]
            gc.collect()
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        signal.raise_signal(signal.SIGUSR1)"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"handled\n"
