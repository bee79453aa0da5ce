import json
import os
import re
import subprocess
from shutil import which

import numpy as np
import onnx
import pytest
import typer
from models import floats, parse
from typer.testing import CliRunner

import onnxjit
from onnxjit import errors
from onnxjit.cli.explain import explain
from onnxjit.jit import llvm

LAYERS = """
g (float[batch, 16] x, float[batch, 8] gate) => (float[batch, 8] y) {
    [product] p = MatMul(x, w)
    [activation] a = Relu(p)
    [norm] s = Softmax(a)
    [gating] y = Mul(s, gate)
}"""
HOSTILE = [
    "</script><script>document.title = 'broken'</script>",
    '<img src=x onerror="document.title = `broken`"><!--',
    "[bold red]\x1b[2J\u202e:smile:$script",
    "../../escape\n",
]


def with_weights(text, **shapes):
    model = parse(text, ai_onnx_ml=3)
    arrays = (onnx.numpy_helper.from_array(floats(*shape), name) for name, shape in shapes.items())
    model.graph.initializer.extend(arrays)
    return model


@pytest.fixture
def explained(tmp_path, monkeypatch):
    """Runs the command, and gives what it printed and the data of its page."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(explain)

    def explained(model=None, options=""):
        onnx.save(model or with_weights(LAYERS, w=(16, 8)), "m.onnx")
        line = f"m.onnx --html m.html {options}"
        result = CliRunner().invoke(app, line, catch_exceptions=False, env={"COLUMNS": "200"})
        page = (tmp_path / "m.html").read_text(encoding="utf-8")
        return result.output, json.loads(re.search('json">(.*?)</script>', page)[1])

    return explained


def test_kernels_with_their_nodes_and_why_each_ends(explained, monkeypatch):
    monkeypatch.delattr(llvm, "object_code")
    text, report = explained(options="--dim batch=5")
    product, rows = report["plan"]["steps"]
    assert product["nodes"] == ["MatMul node 'product'", "Relu node 'activation'"]
    assert (product["kind"], product["operations"]) == ("Gemm", 2 * 5 * 16 * 8)
    assert product["reason"].startswith("an epilogue cannot reduce")
    assert (rows["operators"], rows["result"]) == ("Softmax Mul", "float32[5, 8]")
    assert product["writes"][0] in rows["reads"]
    buffers = {b["name"]: (b["kind"], b["nbytes"]) for b in report["plan"]["buffers"]}
    inputs = {"x": ("input", 320), "gate": ("input", 160)}
    assert buffers == inputs | {"": ("arena", 160), "y": ("output", 160)}
    assert re.search(r"CPUExecutionProvider +4 ", text)
    assert re.search(r"0 +Gemm +MatMul node 'product' +float32\[5, 8\]", text)
    assert re.search(r"1 +an epilogue cannot reduce.* activation", text)
    assert re.search(r"equal to x.shape\[0\], as declared +gate.shape\[0\]", text)


def test_sizes_that_fail_a_guard_get_the_general_program(explained):
    text, report = explained(options="--shape x=5,16 --shape gate=1,8")
    assert "fail a guard" in text
    assert not report["guards"]


def test_guards_and_failing_checks_are_spelled_out(explained):
    model = parse("g (float[a] x, float[b] y) => (float[a] z) { [sum] z = Add(x, y) }")
    _, report = explained(model, "--dim b=7")
    [(condition, nodes)] = report["guards"].items()
    assert (sorted(condition.split(" = ")), nodes) == (
        ["x.shape[0]", "y.shape[0]"],
        ["Add node 'sum'"],
    )
    assert report["inputs"] == {"x": "float32[7]", "y": "float32[7]"}
    text, _ = explained(model, "--dim a=2 --dim b=3")
    assert "At these sizes, Add node 'sum': " in text


def test_branches_and_host_steps(explained):
    text = """g (bool c, float[n, 2] x) => (seq(map(int64, float)) maps) {
        [choice] y = If(c) <
            then_branch = a () => (float[n, 2] t) { [yes] t = Tanh(x) },
            else_branch = b () => (float[n, 2] e) { [no] e = Exp(x) }>
        [zip] maps = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (y)
    }"""
    printed, report = explained(with_weights(text))
    then, otherwise = report["plan"]["steps"][0]["bodies"]
    assert [body["steps"][0]["operators"] for body in (then, otherwise)] == ["Tanh", "Exp"]
    assert then["buffers"][0]["name"] == "x"
    assert report["host_steps"] == ["ZipMap node 'zip'"]
    assert "Steps of If node 'choice': else" in printed


def test_a_model_whose_code_depends_on_an_input(explained):
    text = "g (float[2, 3] x, int64[1] k) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, k) }"
    np.savez("feed.npz", k=np.int64([0]))
    printed, report = explained(parse(text), "--input feed.npz")
    assert "The code depends on the inputs" in printed
    assert report["plan"]["steps"][-1]["result"] == "float32[3]"


def test_streams_come_with_parallel(explained):
    towers = "".join(f"{t}1 = MatMul(x, {t}w) {t}2 = MatMul({t}1, {t}w) " for t in "abc")
    text = f"g (float[1, 128] x) => (float[] a2, float[] b2, float[] c2) {{ {towers} }}"
    model = with_weights(text, aw=(128, 128), bw=(128, 128), cw=(128, 128))
    assert "Streams: one" in explained(model)[0]
    printed, report = explained(model, "--parallel")
    assert len({step["stream"] for step in report["plan"]["steps"]}) > 1
    assert "Streams: one" not in printed


def test_a_long_model_has_a_short_text_unless_all_is_asked_for(explained):
    layers = "".join(f"m{n} = MatMul(v{n}, w) v{n + 1} = Relu(m{n}) " for n in range(150))
    model = with_weights(f"g (float[2, 8] v0) => (float[2, 8] v150) {{ {layers} }}", w=(8, 8))
    text, _ = explained(model)
    assert re.search(r"150 +Gemm +100% +MatMul Relu", text)
    assert text.count("\n") < 50
    text, _ = explained(model, "--all")
    assert all(f"MatMul node 'm{n}'" in text for n in range(150))


def hostile_model():
    model = with_weights(LAYERS, w=(16, 8))
    for node, name in zip(model.graph.node, HOSTILE, strict=True):
        node.name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = "".join(HOSTILE)
    return model


def test_names_stay_text(explained, tmp_path):
    text, report = explained(hostile_model(), "--all --dump ir code")
    assert all(repr(name) in text for name in HOSTILE)
    assert text.replace("\n", "").isprintable()
    assert "".join(HOSTILE) in report["inputs"]
    page = (tmp_path / "m.html").read_text(encoding="utf-8")
    assert (page.count("<script"), page.count("</script"), page.count("<img")) == (2, 2, 0)
    assert not re.search(r"https?:|url\(", page)
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "m.html", "code"}


@pytest.mark.skipif(not which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(explained, tmp_path):
    explained(hostile_model())
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    page, profile = (tmp_path / "m.html").as_uri(), f"--user-data-dir={tmp_path / 'profile'}"
    command = ["chromium", *flags.split(), profile, page]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    shown = re.sub(r"<script.*?</script>", "", dom, flags=re.DOTALL)
    assert "<title>m.onnx – onnxjit explain</title>" in shown
    assert (shown.count('class="row step'), shown.count('<rect class="buffer')) == (2, 1)
    assert "&lt;img src=x" in shown
    assert "<img" not in shown


@pytest.mark.parametrize(
    ("form", "suffix", "sign"), [("ir", "ll", "define "), ("asm", "s", ".text")]
)
def test_the_code_of_each_kernel_is_written(explained, tmp_path, form, suffix, sign):
    explained(options=f"--dump {form} code")
    lines = (tmp_path / "code/index.tsv").read_text().splitlines()
    files = {node: name for name, node in (line.split("\t") for line in lines)}
    assert files["MatMul node 'product'"] == files["Relu node 'activation'"]
    written = list(tmp_path.glob(f"code/*.{suffix}"))
    assert {path.name for path in written} > set(files.values())
    assert all(sign in path.read_text() for path in written)

    session = onnxjit.InferenceSession("m.onnx", onnxjit.SessionOptions(enable_profiling=True))
    session.run(None, {"x": floats(2, 16), "gate": floats(2, 8)})
    profile = (tmp_path / session.end_profiling()).read_text()
    assert all(name.removesuffix(f".{suffix}") in profile for name in files.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dim beam=2", "knows no 'beam'"),
        ("--shape x=2", r"x has the shape \['batch', 16\], not \[2\]"),
        ("--shape x=2,17", "x has the shape"),
        ("--dump c code", "takes ir or asm"),
        ("--dump ir m.onnx", "cannot write"),
        ("--html m.onnx", "would replace the model"),
    ],
)
def test_bad_options(explained, options, message):
    with pytest.raises(errors.Error, match=message):
        explained(options=options)
