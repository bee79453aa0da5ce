import json
import re
from pathlib import Path

import numpy as np
import pytest
from models import floats, parse

import onnxjit

PRODUCT = """m (float[n,32] x, float[32,48] w) => (float[n,48] y) {
    [product] p = MatMul(x, w)
    [rectify] y = Relu(p)
}"""


@pytest.fixture
def profiled(tmp_path):
    def profiled(text, prefix="trace"):
        options = onnxjit.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / prefix)
        return onnxjit.InferenceSession(parse(text).SerializeToString(), options)

    return profiled


def events(session, category):
    trace = json.loads(Path(session.end_profiling()).read_text())
    return [event for event in trace if event["cat"] == category]


def product_feed(rows):
    return {"x": floats(rows, 32), "w": floats(32, 48)}


def test_the_trace_has_onnx_runtimes_form(profiled):
    session = profiled(PRODUCT)
    session.run(None, product_feed(5))
    path = Path(session.end_profiling())
    assert re.fullmatch(r"trace_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{3}\.json", path.name)
    trace = json.loads(path.read_text())
    assert {tuple(e) for e in trace} == {("cat", "pid", "tid", "dur", "ts", "ph", "name", "args")}
    loading, compiling, *steps, run = trace
    assert [event["name"] for event in (loading, compiling, steps[-1], run)] == [
        "model_loading_array", "session_initialization", "rectify_kernel_time", "model_run",
    ]  # fmt: skip
    assert steps[-1]["args"]["op_name"] == "MatMul+Relu"
    assert steps[-1]["args"]["nodes"] == ["product", "rectify"]
    assert run["ts"] < steps[0]["ts"] < steps[-1]["ts"] + steps[-1]["dur"] < run["ts"] + run["dur"]


def test_work_is_counted_at_each_runs_sizes(profiled):
    session = profiled(PRODUCT)
    for rows in (5, 70):
        session.run(None, product_feed(rows))
    products = [e["args"] for e in events(session, "Node") if e["args"]["operations"]]
    assert [args["operations"] for args in products] == [2 * 5 * 32 * 48, 2 * 70 * 32 * 48]
    assert products[1]["bytes"] - products[0]["bytes"] == 4 * 65 * (32 + 48)
    assert all(args["calls"] == 1 and args["tasks"] >= 1 for args in products)


def test_a_table_counts_only_for_what_is_gathered(profiled):
    session = profiled(
        "m (float[5000,16] table, int64[n] k) => (float[n,16] y) { y = Gather(table, k) }"
    )
    session.run(None, {"table": floats(5000, 16), "k": np.arange(3)})
    assert 2 * 3 * 64 <= sum(event["args"]["bytes"] for event in events(session, "Node")) < 1000


def test_steps_in_a_loop_add_up_and_those_that_never_run_are_left_out(profiled):
    session = profiled("""m (int64 trips, float[8] x) => (float[8] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[8] s) => (bool d, float[8] t) {
            d = Identity(c)
            [wave] t = Sin(s)
        }>
    }""")
    for trips in (7, 0, 2):
        session.run(None, {"trips": np.array(trips), "x": floats(8)})
    waves = [e["args"] for e in events(session, "Node") if e["name"] == "wave_kernel_time"]
    assert [(args["calls"], args["bytes"]) for args in waves] == [(7, 7 * 64), (2, 2 * 64)]


def test_a_session_runs_on_once_its_profile_has_ended(profiled):
    session, feed = profiled(PRODUCT), product_feed(3)
    [before] = session.run(None, feed)
    assert session.end_profiling()
    np.testing.assert_array_equal(session.run(None, feed)[0], before)
    assert session.end_profiling() == ""
    assert onnxjit.InferenceSession(parse(PRODUCT).SerializeToString()).end_profiling() == ""


def test_a_profile_stops_growing_at_its_limit(profiled, monkeypatch):
    monkeypatch.setattr("onnxjit.runtime.profile.MOST_EVENTS", 6)
    session = profiled("m (float[4] x) => (float[4] y) { y = Neg(x) }")
    for _ in range(10):
        session.run(None, {"x": floats(4)})
    assert len(events(session, "Node")) == 3


def test_a_profile_that_cannot_be_written_is_kept(profiled, tmp_path):
    session = profiled(PRODUCT, "absent/trace")
    session.run(None, product_feed(1))
    with pytest.raises(onnxjit.Fail, match="cannot write the profile"):
        session.end_profiling()
    (tmp_path / "absent").mkdir()
    assert events(session, "Node")
