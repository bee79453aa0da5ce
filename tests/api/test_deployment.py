import ctypes
import pickle
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import onnx
import pytest
from models import assert_same, floats, parse

import onnxjit
from onnxjit.runtime import cpu, program_file

X = floats(5, 3)
FEED = {"x": X, "k": np.arange(5)}
RUNNABLE = [name for name, target in cpu.NAMED.items() if cpu.can_run(target)]
FOREIGN = next(n for n, t in cpu.NAMED.items() if t.architecture != cpu.in_use().architecture)
GUARDED = "m (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"
TEXT = """m (string[n] words, float[n,2] p) => (int64[n] ids, string[n] twice, maps) {
    ids = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "é"], values_int64s = [5, 7]>(words)
    mark = Constant<value_string = "!">()
    twice = StringConcat(words, mark)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p)
}"""


@pytest.fixture
def compiled(command):
    def compiled(flags="", model=None):
        if model is not None:
            onnx.save(model, "m.onnx")
        assert command(f"compile m.onnx -o m.ojit {flags}")[0] == 0
        return Path("m.ojit").absolute()

    return compiled


def large_model():
    model = parse("m (int64[n] k) => (float[n,1024] y) { y = Gather(table, k) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(600, 1024), "table"))
    return model


def target_of(session):
    return session._programs.compiled[0].purpose.target


def test_a_compiled_file_is_a_whole_session(compiled):
    session, original = onnxjit.load_compiled(compiled()), onnxjit.InferenceSession("m.onnx")
    Path("m.onnx").unlink()
    assert session.get_inputs() == original.get_inputs()
    assert session.get_outputs() == original.get_outputs()
    assert session.get_modelmeta() == original.get_modelmeta()
    for n in (5, 0, 2):
        assert_same(session.run(["y"], {"x": X[:n], "k": np.arange(n)}), [-X[:n]])
    assert_same(pickle.loads(pickle.dumps(session)).run(["y"], FEED), [-X])


def test_host_steps_and_endings_run_with_numpy_alone(compiled):
    code = """if True:
        import sys
        class OnlyNumPy:
            def find_spec(name, *_):
                if name.split(".")[0] not in {"numpy", "onnxjit", *sys.stdlib_module_names}:
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, OnlyNumPy)
        import onnxjit
        feed = {"words": ["é", "b"], "p": [[0, 1], [1, 0]]}
        ids, twice, maps = onnxjit.load_compiled(sys.argv[1]).run(None, feed)
        assert (ids.tolist(), twice.tolist()) == ([7, -1], ["é!", "b!"])
        assert maps == [{"no": 0, "yes": 1}, {"no": 1, "yes": 0}]
    """
    subprocess.run(
        [sys.executable, "-c", code, compiled("", parse(TEXT, ai_onnx_ml=4))], check=True
    )


def test_narrow_types_and_errors_survive(compiled):
    text = "m (bfloat16[n] x, int64[1] k) => (bfloat16[1] y) { y = Gather(x, k) }"
    session = onnxjit.load_compiled(compiled("", parse(text)))
    x = X[0].astype(ml_dtypes.bfloat16)
    assert_same(session.run(None, {"x": x, "k": [2]}), [x[2:]])
    with pytest.raises(onnxjit.InvalidArgument, match=r"Gather node 'y'.* 9 "):
        session.run(None, {"x": x, "k": [9]})


def test_the_best_code_that_the_cpu_can_run_is_chosen(compiled, monkeypatch):
    least, best = RUNNABLE[0], max(RUNNABLE, key=lambda name: len(cpu.NAMED[name].features))
    path = compiled(f"--cpu {FOREIGN} --cpu {least} --cpu {best}", large_model())
    assert path.stat().st_size < 2 * 600 * 4096 + 3 * 2**20  # equal weights are stored once
    for limit, expected in (("", best), (least, least)):
        monkeypatch.setenv("ONNXJIT_CPU", limit)
        session = onnxjit.load_compiled(path)
        assert target_of(session).cpu == expected
        assert_same(session.run(None, {"k": [599]}), [floats(600, 1024)[599:]])


@pytest.mark.skipif("znver3" not in RUNNABLE, reason="the code needs AVX2")
def test_among_equal_features_the_maker_decides(compiled, monkeypatch):
    path = compiled("--cpu haswell --cpu znver3")
    for limit, expected in (("znver2", "znver3"), ("skylake", "haswell")):
        monkeypatch.setenv("ONNXJIT_CPU", limit)
        assert target_of(onnxjit.load_compiled(path)).cpu == expected
    monkeypatch.delenv("ONNXJIT_CPU")
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    assert target_of(onnxjit.load_compiled(path)).cpu == ("znver3" if is_amd else "haswell")


def test_code_for_other_cpus_is_refused(compiled, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CPU", RUNNABLE[0])
    path = compiled("--cpu znver4 --cpu neoverse-n1")
    with pytest.raises(onnxjit.InvalidProgram, match=r"znver4 needs .*; neoverse-n1 needs"):
        onnxjit.load_compiled(path)


def test_the_features_are_those_that_llvm_finds():
    known = set().union(*(target.features for target in cpu.NAMED.values()))
    present = {name for name, is_on in llvm.get_host_cpu_features().items() if is_on}
    assert cpu.this_machine().features == known & present


def test_a_failed_guard_is_an_error_without_the_general_program(compiled):
    feed = {"a": X[0], "b": X[0, :1]}
    with pytest.raises(onnxjit.InvalidArgument, match=r"assumption.*'b' has size 1.*--general"):
        onnxjit.load_compiled(compiled("", parse(GUARDED))).run(None, feed)
    assert_same(onnxjit.load_compiled(compiled("--general")).run(None, feed), [X[0] - X[0, 0]])


def test_examples_give_the_values_that_decide_code(command, compiled):
    text = "m (float[a,b] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"
    onnx.save(parse(text), "m.onnx")
    assert "--example" in command("compile m.onnx -o m.ojit")[0]
    for axis in (0, 1):
        np.savez(f"{axis}.npz", x=X[:2], axes=[axis])
    session = onnxjit.load_compiled(compiled("--example 0.npz --example 1.npz"))
    for axis in (0, 1):
        assert_same(session.run(None, {"x": X, "axes": [axis]}), [X.sum(axis, keepdims=True)])
    with pytest.raises(onnxjit.InvalidArgument, match="no program for this feed"):
        session.run(None, {"x": X, "axes": [-1]})


def test_any_changed_byte_and_any_cut_is_noticed(compiled):
    path = compiled()
    whole = path.read_bytes()
    for at in [*range(40), *range(40, len(whole), 101)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(onnxjit.InvalidProgram, match=r"m\.ojit"):
                onnxjit.load_compiled(path)


def test_damage_to_mapped_weights_is_noticed(compiled):
    path = compiled("", large_model())
    whole = path.read_bytes()
    start = whole.index(floats(600, 1024)[0].tobytes())
    for at in (start, start + 2**21 + 7, start + 600 * 4096 - 1):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(onnxjit.InvalidProgram, match="checksum"):
            onnxjit.load_compiled(path)


def test_each_kind_of_file_has_its_own_door(compiled, monkeypatch):
    path = compiled()
    for source in (path, path.read_bytes()):
        with pytest.raises(onnxjit.InvalidProtobuf, match="load_compiled"):
            onnxjit.InferenceSession(source)
    with pytest.raises(onnxjit.InvalidProgram, match="not a compiled program"):
        onnxjit.load_compiled("m.onnx")
    with pytest.raises(onnxjit.NoSuchFile):
        onnxjit.load_compiled("missing.ojit")
    monkeypatch.setattr(program_file, "VERSION", program_file.VERSION + 1)
    with pytest.raises(onnxjit.InvalidProgram, match="compile the model again"):
        onnxjit.load_compiled(path)


def test_a_failed_compile_loses_nothing(command, compiled):
    before = compiled().read_bytes()
    onnxjit.host_operator("deployed", "Own")(lambda x: x)
    model = parse("m (float[n] x) => (float[n] y) { y = deployed.Own(x) }", deployed=1)
    onnx.save(model, "own.onnx")
    for line, message in {
        "own.onnx -o m.ojit": "Own node 'y' calls Python code",
        "m.onnx -o m.ojit --cpu z80": "--cpu is 'z80'",
        "m.onnx -o m.ojit --precision f8": "f32 or bf16",
        "m.onnx -o m.onnx": "would replace the model",
        "m.onnx -o nowhere/m.ojit": "cannot write",
        "m.onnx -o libm.so --c-library --cpu haswell --cpu znver4": "one program",
    }.items():
        assert message in command(f"compile {line}")[0]
    assert Path("m.ojit").read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {"m.onnx", "own.onnx", "m.ojit"}


def test_compile_writes_a_c_library(command):
    assert command("compile m.onnx --c-library -o libnegate.so")[0] == 0
    assert "negate_run" in Path("libnegate.h").read_text()
    assert ctypes.CDLL("./libnegate.so").negate_run
