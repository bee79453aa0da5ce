"""C libraries for this machine, used from C."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from libraries import SOURCES, build, drive, write_library
from models import assert_same, floats, parse, peer_answers, with_dead_column

from onnxjit import errors

INCREMENT = """g (int64[n] x) => (int64[n] y) <int64 one = {1}> { y = Add(x, one) }"""
CLASSIFIER = """
    g (float[n, 2] x) => (float[n, 3] scores) <float[2, 3] w = {1, 0, -1, 0, 2, 1}> {
        logits = MatMul(x, w)
        scores = Softmax(logits)
    }"""


def answers(model, folder, feeds):
    write_library(model, folder / "libmodel.so")
    return drive([build(SOURCES / "driver.c", folder)], feeds)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_the_example(tmp_path):
    model, library = tmp_path / "classifier.onnx", tmp_path / "libmodel.so"
    onnx.save(parse(CLASSIFIER), model)
    onnxjit = [sys.executable, "-m", "onnxjit"]
    subprocess.run([*onnxjit, "compile", model, "--c-library", "-o", library], check=True)
    classify = build(SOURCES.parents[1] / "examples/classify.c", tmp_path)
    assert output_of(classify, "1", "2").stdout == "class 1, score 0.909\n"
    wrong = output_of(classify, "1", "2", "3")
    assert (wrong.returncode, wrong.stderr) == (
        1,
        "input 'x' has size 3 on axis 1, but expected 2\n",
    )


def test_threads_mistakes_forking_and_unloading(tmp_path):
    write_library(parse(INCREMENT), tmp_path / "libmodel.so")
    program = build(SOURCES / "lifetime.c", tmp_path, flags=["-pthread", "-ldl"])
    done = output_of(program, tmp_path / "libmodel.so")
    assert (done.stdout, done.returncode) == ("", 0)


def test_shapes_that_vary_or_depend_on_data(tmp_path):
    model = parse("""
        g (float[m, n] x) => (int64[2, k] where, float[m, n] same, float16[m, n] sine, float total)
        <float zero = {0}> {
            positive = Greater(x, zero)
            where = NonZero(positive)
            same = Identity(x)
            wide = Sin(x)
            sine = Cast<to = 10>(wide)
            total = ReduceSum<keepdims = 0>(x)
        }""")
    inputs = [floats(3, 5), floats(0, 4), floats(300, 70), floats(1, 1)]
    for x, got in zip(inputs, answers(model, tmp_path, [[x] for x in inputs]), strict=True):
        assert_same(got, peer_answers(model, {"x": x}), rtol=1e-3)


def test_a_batch_of_sequences(tmp_path):
    weights = ", ".join(map(str, floats(12)))
    model = parse(f"""g (float[t, n, 2] x) => (float[t, 1, n, 2] y)
        <float[1, 6, 2] w = {{{weights}}}> {{ y = GRU<hidden_size = 2>(x, w, w) }}""")
    inputs = [floats(3, 1, 2), floats(5, 999, 2), floats(2, 7, 2)]
    for x, got in zip(inputs, answers(model, tmp_path, [[x] for x in inputs]), strict=True):
        assert_same(got, peer_answers(model, {"x": x}))


def test_dead_weights_count_as_zero(tmp_path):
    [[y]] = answers(with_dead_column((64, 64)), tmp_path, [[np.ones((500, 64), np.float32)]])
    assert not y[:, 0].any() and y[:, 1:].all()


def test_a_model_without_inputs_draws_new_random_numbers(tmp_path):
    model = parse("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }")
    [first], [second] = answers(model, tmp_path, [[], []])
    [[restarted]] = drive([tmp_path / "driver"], [[]])
    assert len({*first, *second, *restarted}) > 16


def test_a_failed_run_names_its_cause_and_spares_the_context(tmp_path):
    model = parse("""
        g (float[n] x, float[n] z, int64[k] at) => (float[k] y) {
            sum = Add(x, z)
            [pick] y = Gather(sum, at)
        }""")
    x, at = floats(4), np.int64([3, 0])
    feeds = [
        [x.astype(np.float64), x, at],
        [x, x, at[None]],
        [x, x, np.int64([-1234567890123])],
        [x, floats(1), at],
        [x, x, at],
    ]
    wrong_type, wrong_rank, wrong_index, guard, good = answers(model, tmp_path, feeds)
    assert wrong_type == "input 'x' has type 11, but expected ONNXJIT_FLOAT (1)"
    assert wrong_rank == "input 'at' has rank 2, but expected 1"
    assert re.search(r"pick.*-1234567890123\b.*\b4\b", wrong_index)
    assert re.search("assumption.*'z' has size 1 on axis 0, but expected 4", guard)
    assert_same(good, [2 * x[at]])


def test_names_stay_text(tmp_path):
    name = 'x */ #error "*??/\n/ é %s $prefix\\'
    model = parse(INCREMENT)
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    [message] = answers(model, tmp_path, [[floats(1)]])
    assert message.startswith(f"input {name!r} has type 1")


def test_two_libraries_in_one_program(tmp_path):
    write_library(parse(INCREMENT), tmp_path / "libadd-one.so")
    write_library(parse(CLASSIFIER), tmp_path / "3classes.so")
    source = tmp_path / "both.c"
    source.write_text("""
        #include <stdio.h>
        #include "libadd-one.h"
        #include "3classes.h"
        int main(void) { printf("%s %s", add_one_output(0, NULL), model3classes_output(0, NULL)); }
    """)
    program = build(source, tmp_path, flags=["-ladd-one", "-l:3classes.so"])
    assert output_of(program).stdout == "y scores"


def test_the_file_is_a_well_formed_and_hardened_shared_object(tmp_path):
    path = tmp_path / "libmodel.so"
    write_library(parse(CLASSIFIER), path)
    report = output_of("readelf", "--all", "--wide", "--enable-checks", path)
    assert report.stderr == ""
    rights = re.findall(r"^  (LOAD|GNU_STACK|GNU_RELRO) .* ([RWE ]{3}) 0x", report.stdout, re.M)
    assert [f"{kind} {flags.strip()}" for kind, flags in rights] == [
        *("LOAD R", "LOAD R E", "LOAD RW", "LOAD R", "GNU_RELRO R", "GNU_STACK RW"),
    ]
    assert re.findall(r"Shared library: \[(.*)\]", report.stdout) == ["libc.so.6", "libm.so.6"]
    assert not re.search("TEXTREL|UND (Py|onnxjit)", report.stdout)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["libmodel.h", "libmodel.so"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            """g (float[n, 2] x) => (seq(map(int64, float)) y) {
                [pairs] y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)
            }""",
            "pairs.* runs in Python.*'zipmap': False",
        ),
        ("g (string[n] x) => (string[n] y) { y = Identity(x) }", r"input 'x' is a tensor\(string"),
        (
            """g (float[n] x) => (float[n] y) {
                [spell] text = Cast<to = 8>(x)
                y = Cast<to = 1>(text)
            }""",
            "spell.* runs in Python",
        ),
        ("g (float[n] x) => (seq(float) y) { y = SequenceConstruct(x, x) }", "output 'y' is a seq"),
        (
            "g (float[n] x) => (optional(float[n]) y) { y = Optional<type = float[n]>() }",
            "an output is absent",
        ),
    ],
    ids=["zipmap", "strings", "host step", "sequence", "absent"],
)
def test_what_needs_python_is_refused(tmp_path, text, cause):
    with pytest.raises(errors.NotImplemented, match=cause):
        write_library(parse(text, ai_onnx_ml=3), tmp_path / "libmodel.so")
    assert not list(tmp_path.iterdir())


def test_paths_that_cannot_be_written(tmp_path):
    with pytest.raises(errors.NoSuchFile, match=r"cannot write .*missing"):
        write_library(parse(INCREMENT), tmp_path / "missing/libmodel.so")
    with pytest.raises(errors.InvalidArgument, match="would be the header"):
        write_library(parse(INCREMENT), tmp_path / "model.h")
