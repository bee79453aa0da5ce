import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import providers_for_tests
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_same, floats, parse, peer_answers
from providers_for_tests import CPU, EAGER, PeerEngine, Scripted, open_with, placement, reasons
from typer.testing import CliRunner

import onnxjit
from onnxjit import errors
from onnxjit.cli import app

pytestmark = pytest.mark.usefixtures("installed")

DIAMOND = parse("""g (float[n, 4] x) => (float[n, 4] y) {
    a = Relu(x)  b = Sin(a)  c = Exp(a)  d = Add(b, c)  y = Neg(d)
}""")
X = {"x": floats(3, 4)}
SELECTION = parse("""g (float[n] x, bool[1] go) => (float[?] y, float[?, ?] z, float[?] w) {
    a = Abs(x)
    found = NonZero(x)
    z = Cast <to = 1> (found)
    large = Greater(a, x)
    y = Compress(a, large)
    w = If (go) <
        then_branch = t () => (float[?] u) { negated = Neg(a)  u = Unique(negated) },
        else_branch = e () => (float[?] v) { v = Cos(a) }
    >
}""")


def checked(model, feed, *providers, options=None):
    session = open_with(model, *providers, options=options)
    assert_same(session.run(None, feed), peer_answers(model, feed), atol=1e-5)
    return session


def strictly():
    return onnxjit.SessionOptions(config_entries={"session.disable_cpu_ep_fallback": "1"})


@st.composite
def divided_models(draw):
    """Arithmetic on sizes and a size that is data may each cross any boundary."""
    steps = [
        "{y} = Tanh({a})",
        "{y} = Add({a}, {b})",
        "{y} = Max({a}, {b})",
        "{y} = Softmax <axis = 0> ({a})",
        "{y}s = Shape({b})  {y}t = Transpose({a})  {y} = Reshape({y}t, {y}s)",
        "{y}i = NonZero({a})  {y}n = Size({y}i)  {y}f = Cast <to = 1> ({y}n)  {y} = Min({b}, {y}f)",
    ]
    values, lines = ["x"], []
    for n in range(draw(st.integers(2, 7))):
        a, b = draw(st.sampled_from(values[-2:])), draw(st.sampled_from(values))
        values.append(f"v{n}")
        lines.append(draw(st.sampled_from(steps)).format(y=values[-1], a=a, b=b))
    outputs = ", ".join(f"float[?, 4] {name}" for name in values[-2:])
    model = parse(f"g (float[n, 4] x) => ({outputs}) {{ {'  '.join(lines)} }}")
    providers = []
    for name in draw(st.permutations(["Host", "Accelerator"])):
        declined = [node.output[0] for node in model.graph.node if draw(st.booleans())]
        providers.append(
            (name, EAGER | {"declines": ",".join(declined), "op_types_to_exclude": ""})
        )
    return model, providers, draw(st.sampled_from(onnxjit.ExecutionMode))


@settings(max_examples=25)
@given(divided_models())
def test_random_supported_sets_leave_the_answers_unchanged(case):
    model, providers, mode = case
    session = checked(model, X, *providers, options=onnxjit.SessionOptions(execution_mode=mode))
    feed = {"x": floats(37, 4)}
    assert_same(session.run(None, feed), peer_answers(model, feed), atol=1e-5)


def test_providers_take_nodes_in_their_order():
    session = checked(DIAMOND, X, ("Host", EAGER | {"declines": "Sin"}), ("Accelerator", EAGER))
    assert session.get_providers() == ["Host", "Accelerator", CPU]
    assert placement(session) == [
        ("Host", "Relu Exp"), ("Host", "Add Neg"), ("Accelerator", "Sin")
    ]  # fmt: skip


def test_passing_all_available_providers_changes_nothing(tmp_path, cache_dir):
    onnx.save(DIAMOND, tmp_path / "m.onnx")
    script = """if True:
        import sys, onnxjit
        providers = onnxjit.get_available_providers()
        assert "OpenVINOExecutionProvider" in providers
        session = onnxjit.InferenceSession(sys.argv[1], providers=providers)
        assert session.get_providers() == ["CPUExecutionProvider"]
        assert not {"openvino", "onnxjit.providers"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True)
    assert list(cache_dir.rglob("*.ojit"))


def test_a_divided_program_is_neither_cached_nor_deployed(tmp_path, cache_dir, events):
    onnx.save(DIAMOND, path := tmp_path / "m.onnx")
    for _ in range(2):
        onnxjit.InferenceSession(path, providers=["Host"]).run(None, X)
    assert events == {"builds": 2, "runs": 2}
    assert not list(cache_dir.rglob("*.ojit"))
    line = ["compile", str(path), "-o", str(tmp_path / "m.ojit"), "--provider", "Host"]
    assert "cannot use Host" in str(CliRunner().invoke(app, line).exception)


def test_values_stay_on_the_device_and_are_copied_once(events):
    checked(DIAMOND, X, ("Accelerator", EAGER | {"declines": "Sin"}))
    assert events == {"uploads": 2, "runs": 2, "downloads": 2}  # x and b; a and y; never c


def test_small_groups_stay_on_the_cpu():
    options = EAGER | {"declines": "Exp,Sin", "test_min_subgraph_size": 2}
    session = checked(DIAMOND, X, ("Host", options))
    assert placement(session) == [("Host", "Add Neg"), (CPU, "Relu Sin Exp")]
    assert "min_subgraph_size" in reasons(session)["a"]


def test_an_island_must_be_worth_its_copies_but_a_whole_model_is_none():
    model = parse("""g (float[256, 256] x) => (float[256, 256] y) {
        a = Relu(x)  b = Sin(a)  y = MatMul(b, b)
    }""")
    session = open_with(model, ("Host", {"declines": "Sin"}))
    assert placement(session) == [("Host", "MatMul"), (CPU, "Relu Sin")]
    assert "more in copies" in reasons(session)["a"]
    assert placement(open_with(DIAMOND, "Host")) == [("Host", "Relu Sin Exp Add Neg")]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, "NonZero Compress Unique If"),
        ({"op_types_to_exclude": ""}, None),
        ({"op_types_to_exclude": "Abs, Cos"}, "Abs Cos If"),
        ({"test_op_types_to_exclude": "NonZero"}, "NonZero"),
    ],
)
def test_exclusion(options, left):
    feed = {"x": np.float32([0, -1, 2, -1]), "go": np.array([True])}
    session = checked(SELECTION, feed, ("Accelerator", EAGER | options))
    assert dict(placement(session)).get(CPU) == left
    feed = {"x": np.float32([3, 0]), "go": np.array([False])}
    assert_same(session.run(None, feed), peer_answers(SELECTION, feed))


@pytest.mark.parametrize("declined", ["", "Loop"])
def test_a_loop_goes_whole_or_its_body_is_divided(declined, events):
    model = parse("""g (float[n, 4] x) => (float[n, 4] y) {
        trips = Constant <value_int = 3> ()
        y = Loop (trips, "", x) <
            body = b (int64 i, bool c, float[n, 4] s) => (bool c, float[n, 4] t) {
                u = Mul(s, x)  t = Tanh(u)
            }
        >
    }""")
    session = checked(model, X, ("Accelerator", EAGER | {"declines": declined}))
    inside = [("Accelerator", "Mul Tanh"), (CPU, "Loop")]
    assert placement(session) == (inside if declined else [("Accelerator", "Loop Mul Tanh")])
    assert events["runs"] == (3 if declined else 1)


def test_functions_are_opened_and_random_operators_and_strings_stay():
    model = parse(
        """g (float[n, 4] x, string[1] s) => (float[n, 4] y, string[1] t) {
            noise = RandomUniformLike <high = 1e-9> (x)  y = my.f(x, noise)  t = Identity(s)
        }
        <domain: "my", opset_import: ["": 21]> f (a, b) => (c) { d = Add(a, b)  c = Sin(d) }""",
        my=1,
    )
    session = checked(model, X | {"s": np.array(["a"], object)}, ("Host", EAGER))
    assert placement(session) == [("Host", "Add Sin"), (CPU, "RandomUniformLike Identity")]


def test_a_provider_that_asks_for_channels_last_gets_no_transposes_between(monkeypatch):
    model = parse("""g (float[1, 3, 8, 8] x, float[3, 3, 3, 3] w) => (float[1, 3, 4, 4] y) {
        a = Conv(x, w)  b = Relu(a)  y = Conv(b, w)
    }""")

    def compile_with_onnxjit(self, subgraph):
        engine = PeerEngine.__new__(PeerEngine)
        engine.session = onnxjit.InferenceSession(subgraph.onnx)
        engine.names = [port.name for port in subgraph.inputs]
        shapes.extend(n.outputs[0].shape for n in subgraph.nodes if n.op_type == "Conv")
        return engine

    shapes = []
    monkeypatch.setattr(Scripted, "layout", "NHWC")
    monkeypatch.setattr(Scripted, "compile", compile_with_onnxjit)
    feed = {"x": floats(1, 3, 8, 8), "w": floats(3, 3, 3, 3) / 4}
    session = checked(model, feed, "Scripted")
    assert placement(session) == [("Scripted", "Transpose Conv Relu Conv Transpose")]
    assert shapes == [(1, 6, 6, 3), (1, 4, 4, 3)]


def fail(*_):
    raise RuntimeError("out of luck")


@pytest.mark.parametrize(("method", "words"), [("__init__", "start"), ("compile", "compile the 5")])
def test_a_failure_falls_back_with_a_warning_unless_that_is_forbidden(method, words, monkeypatch):
    monkeypatch.setattr(Scripted, method, fail)
    with pytest.warns(UserWarning, match=f"Scripted cannot {words}.*out of luck"):
        session = checked(DIAMOND, X, "Scripted", "Host")
    assert placement(session) == [("Host", "Relu Sin Exp Add Neg")]
    assert ("Scripted" in session.get_providers()) == (method == "compile")
    with pytest.raises(errors.EPFail, match="out of luck"):
        open_with(DIAMOND, "Scripted", options=strictly())


def test_without_fallback_no_work_may_be_left_to_the_cpu():
    checked(DIAMOND, X, "Host", options=strictly())
    with pytest.raises(errors.Fail, match=r"Sin node 'b' is left to the CPU.*Host: it is listed"):
        open_with(DIAMOND, ("Host", {"declines": "Sin"}), options=strictly())


def test_the_node_that_breaks_a_parser_is_found(monkeypatch):
    def decline(self, subgraph):
        return fail() if any(node.op_type == "Exp" for node in subgraph.nodes) else {}

    monkeypatch.setattr(Scripted, "decline", decline)
    assert reasons(checked(DIAMOND, X, ("Scripted", EAGER))) == {"c": "Scripted: out of luck"}


@pytest.mark.parametrize(
    ("run", "error", "words"),
    [
        (fail, errors.EPFail, "Host_0.*out of luck"),
        (lambda *_: [floats(2, 4)], errors.Fail, "Host_0"),
    ],
)
def test_a_broken_engine_fails_the_run(run, error, words, monkeypatch):
    monkeypatch.setattr(PeerEngine, "run", run)
    with pytest.raises(error, match=words):
        open_with(DIAMOND, "Host").run(None, X)


def test_sizes_are_checked_before_an_engine_meets_them(events):
    model = parse("g (float[a] x, float[b] z) => (float[?] y) { [sum] y = Add(x, z) }")
    session = checked(model, {"x": floats(3), "z": floats(1)}, "Host")
    with pytest.raises(errors.Error, match="Add node 'sum'"):
        session.run(None, {"x": floats(3), "z": floats(2)})
    assert events == {"builds": 1, "runs": 1}


def test_a_scalar_may_be_fed_as_a_vector_of_one():
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    session = checked(model, {"x": np.array(2, np.float32)}, "Host")
    assert_same(session.run(None, {"x": np.float32([2])}), [np.float32([-2])])


def test_options_are_checked():
    with pytest.raises(errors.InvalidArgument, match="min_subgraph_size of Host"):
        open_with(DIAMOND, ("Host", {"min_subgraph_size": "many"}))
    with pytest.warns(UserWarning, match="Host ignores these options: colour"):
        open_with(DIAMOND, ("Host", {"colour": "red"}))


def test_independent_partitions_overlap(monkeypatch):
    def run_together(self, inputs, run=PeerEngine.run, meeting=threading.Barrier(2)):  # noqa: B008
        meeting.wait(timeout=20)
        return run(self, inputs)

    monkeypatch.setattr(PeerEngine, "run", run_together)
    options = onnxjit.SessionOptions(
        execution_mode=onnxjit.ExecutionMode.ORT_PARALLEL, intra_op_num_threads=2
    )
    checked(DIAMOND, X, ("Host", EAGER | {"declines": "Relu,Add,Neg"}), options=options)


def test_the_provider_in_the_docs_works(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/providers.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names := {})
    monkeypatch.setattr(providers_for_tests, "Scripted", names["ReluProvider"])
    assert placement(checked(DIAMOND, X, ("Scripted", EAGER)))[0] == ("Scripted", "Relu")


def test_explain_says_where_and_why(tmp_path):
    onnx.save(DIAMOND, path := tmp_path / "m.onnx")
    line = ["explain", str(path), "--provider", "Accelerator"]
    for option in ("op_types_to_exclude=Sin", "min_operations_per_byte=0"):
        line += ["--provider-option", option]
    text = CliRunner().invoke(app, line, catch_exceptions=False).output
    for words in ("in Accelerator_1", "Sin is in op_types_to_exclude", "copy of 'a' from Accel"):
        assert words in text
    assert "copy of 'c'" not in text
