import numpy as np
import onnx
import pytest
from models import assert_same, floats, parse, peer_answers

from onnxjit import errors
from onnxjit.compiler import compile_block
from onnxjit.graph.dump_settings import dump_settings
from onnxjit.graph.dumps import add_dumps
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized
from onnxjit.optimize.pipeline import optimize_for_cpu
from onnxjit.runtime.executor import Executor

CHAIN = """g (float[n, 3] x) => (float[n, 3] y) {
    [first] a = Neg(x)
    [second] b = Relu(a)
    [third] y = Neg(b)
}"""
X = floats(2, 3)


def run(model, feed, **entries):
    """The outputs of a program that is compiled as a session's is."""
    loaded = load(model.SerializeToString())
    add_dumps(loaded, dump_settings({f"onnxjit.dump.{k}": str(v) for k, v in entries.items()}))
    optimize_for_cpu(loaded)
    with specialized(loaded, None, speculate=True) as traced:
        return Executor(compile_block(traced.block), 1).run(feed)


def saved(directory):
    """Each file's name without its number, and its array."""
    return [
        (path.stem.partition(".")[2], onnx.numpy_helper.to_array(onnx.load_tensor(path)))
        for path in sorted(directory.iterdir())
    ]


def test_by_name_a_fused_value_is_printed(capsys):
    x = np.float32([[-1, -3, np.nan]])
    assert_same(run(parse(CHAIN), {"x": x}, names="second"), [x])
    lines = capsys.readouterr().out.splitlines()
    figures = "float32[1, 3], from 1 to 3, mean 2, 1 not finite"
    assert lines[::2] == [
        f"Relu node 'second' input 0 'a': {figures}",
        f"Relu node 'second' output 0 'b': {figures}",
    ]


def test_by_type_to_files_that_no_later_run_replaces(tmp_path):
    for _ in range(2):
        run(parse(CHAIN), {"x": X}, types="Neg", outputs=1, directory=tmp_path)
    names, arrays = zip(*saved(tmp_path), strict=True)
    assert names == ("first.output0", "third.output0") * 2
    assert_same(arrays, [-X, np.minimum(X, 0)] * 2)


def test_values_keep_the_layout_and_the_type_that_the_model_gives_them(tmp_path):
    text = """g (float[1, 4, 5, 6] x, float[3, 4, 2, 2] w) => (float[] c, float[] p, float16[] h) {
        c = Conv(x, w) p = MaxPool <kernel_shape = [2, 2]> (c) h = Cast <to = 10> (p)
    }"""
    model, feed = parse(text), {"x": floats(1, 4, 5, 6), "w": floats(3, 4, 2, 2)}
    wanted = peer_answers(model, feed)
    del model.graph.output[:2]
    run(model, feed, outputs=1, directory=tmp_path)
    assert_same([array for _, array in saved(tmp_path)], wanted, 1e-3, 1e-5)


def test_each_trip_of_a_loop_and_only_the_branch_that_runs(tmp_path):
    text = """g (int64 n, bool c, float[2, 3] x) => (float[2, 3] z) {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[2, 3] s) => (bool on, float[2, 3] t) {
            on = Identity(go)
            t = Add(s, s)
        }>
        z = If(c) <then_branch = p () => (float[2, 3] u) { u = Add(y, x) },
                   else_branch = q () => (float[2, 3] v) { v = Add(x, x) }>
    }"""
    feed = {"n": np.array(2), "c": np.array(True), "x": X}
    run(parse(text), feed, types="Add", inputs=0, directory=tmp_path)
    assert_same([array for _, array in saved(tmp_path)], [2 * X, 4 * X, 4 * X + X])


def test_sequences_strings_and_constants(tmp_path):
    text = """g (float[2, 3] x) => (float[1, 3] y) {
        k = Constant <value_int = 1> ()
        s = Constant <value_strings = ["a", "ü"]> ()
        rows = SplitToSequence(x)
        y = SequenceAt(rows, k)
    }"""
    run(parse(text), {"x": X}, types="Constant;SplitToSequence", outputs=1, directory=tmp_path)
    files = {name: array.tolist() for name, array in saved(tmp_path)}
    rows = {f"rows.output0.{n}": [X[n].tolist()] for n in range(2)}
    assert files == {"k.output0": 1, "s.output0": ["a", "ü"], **rows}


@pytest.mark.parametrize("name", ["../../up", "/etc/x", "a\0b\x1b[2J\n", "ü" * 999, "x" * 999])
def test_file_names_are_safe(tmp_path, capsys, name):
    model = parse(CHAIN)
    model.graph.node[1].name = name
    run(model, {"x": X}, types="Relu", outputs=1, directory=tmp_path / "a/b")
    [path] = (path for path in tmp_path.rglob("*") if path.is_file())
    assert path.parent == tmp_path / "a/b"
    assert path.name.isascii() and path.name.isprintable()
    run(model, {"x": X}, types="Relu")
    assert capsys.readouterr().out.replace("\n", "").isprintable()


def test_variables_count_unless_an_entry_overrides_them(monkeypatch):
    assert dump_settings({}) is None
    monkeypatch.setenv("ORT_DEBUG_NODE_IO_DUMP_OUTPUT_DATA", "1")
    monkeypatch.setenv("ORT_DEBUG_NODE_IO_OP_TYPE_FILTER", "Conv;Relu")
    settings = dump_settings({})
    assert (settings.types, settings.sides) == ({"Conv", "Relu"}, ("output",))
    assert dump_settings({"onnxjit.dump.outputs": "0", "onnxjit.dump.inputs": "0"}) is None


def test_mistakes_are_reported(tmp_path):
    with pytest.raises(errors.InvalidArgument, match="must be 0 or 1, not 'yes'"):
        dump_settings({"onnxjit.dump.inputs": "yes"})
    with pytest.raises(errors.InvalidArgument, match="there is no entry"):
        dump_settings({"onnxjit.dump.name": "first"})
    with pytest.warns(UserWarning, match=r"no node to dump for \['fourth'\]"):
        run(parse(CHAIN), {"x": X}, names="first;fourth")
    (tmp_path / "file").touch()
    with pytest.raises(errors.Fail, match=r"'first'.*File exists"):
        run(parse(CHAIN), {"x": X}, names="first", directory=tmp_path / "file")
