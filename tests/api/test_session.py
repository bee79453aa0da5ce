import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_same, floats, parse

import onnxjit
from onnxjit.runtime import program_set

AFFINE = """
    m (float[batch,3] x, float[3] bias) => (float[batch,3] y, float[batch,3] same)
        <float[3] bias = {1, 2, 3}> {
        y = Add(x, bias)
        same = Identity(x)
    }"""
X = floats(4, 3)
BIAS = np.array([1, 2, 3], "f")


def open_text(text, options=None, **opsets):
    return onnxjit.InferenceSession(parse(text, **opsets).SerializeToString(), options)


def counting_options():
    """Options, and a list that gains an entry with each compile."""
    compiles = []

    def progress(done, total):
        if done == total:
            compiles.append(total)

    return onnxjit.SessionOptions(on_compile_progress=progress), compiles


@pytest.fixture(scope="module")
def affine():
    return open_text(AFFINE)


def test_importing_the_package_loads_no_compiler():
    heavy = {"onnx", "onnx_ir", "llvmlite", "onnxjit.tensor", "typer"}
    code = f"import sys, onnxjit; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_signature_reads_as_in_onnx_runtime():
    model = parse("""
        m (float[batch,3] x, int64[?] k, seq(double[n]) s, optional(bool[2]) o, float w)
            => (float[batch,3] y, seq(double[n]) t) <float w = {2}> {
            y = Mul(x, w)
            t = Identity(s)
        }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = -1
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "about"
    onnx.helper.set_model_props(model, {"alphabet": "abc"})

    def described(engine):
        session = engine.InferenceSession(model.SerializeToString())
        groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return (
            [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups],
            (meta.producer_name, meta.graph_name, meta.version, meta.description),
            meta.custom_metadata_map,
            session.get_providers(),
        )

    assert described(onnxjit) == described(onnxruntime)


def test_outputs_that_are_not_declared_are_inferred():
    [y] = open_text("m (float[n,3] x) => (y) { y = Transpose(x) }").get_outputs()
    assert (y.type, y.shape) == ("tensor(float)", [3, None])


def test_outputs_come_in_the_order_of_their_names(affine):
    assert_same(affine.run(["same", "y"], {"x": X}), [X, X + BIAS])
    assert_same(affine.run([], {"x": X}, onnxjit.RunOptions()), [X + BIAS, X])


def test_outputs_alias_nothing(affine):
    first, second = affine.run(None, {"x": X}), affine.run(None, {"x": X})
    arrays = [X, *first, *second]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    assert all(array.flags.writeable and array.flags.c_contiguous for array in first)


def test_a_sequence_output_does_not_alias_the_input():
    session = open_text("m (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }")
    [[y]] = session.run(None, {"x": [X[0]]})
    assert_same(y, X[0])
    assert not np.shares_memory(y, X)


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        tuple(X),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        np.frombuffer(b"." + X.tobytes(), "f", offset=1).reshape(X.shape),
        np.ma.array(X),
        pickle.loads(pickle.dumps(X)),
    ],
    ids=["list", "tuple", "fortran", "reversed", "big", "unaligned", "subclass", "pickled"],
)
def test_an_input_may_be_stored_in_any_way(affine, x):
    assert_same(affine.run(["y"], {"x": x}), [X + BIAS])


@pytest.mark.parametrize("x", [3, np.int64(3), np.array(3), np.array([3])])
def test_a_scalar_may_be_a_number_or_a_vector(x):
    session = open_text("m (int64 x) => (int64 y) { y = Neg(x) }")
    assert_same(session.run(None, {"x": x}), [-np.asarray(x)[...]])


def test_strings_may_be_text_or_bytes():
    session = open_text("m (string[n] x) => (string[n] y) { y = Identity(x) }")
    for x in (["é", "ab"], np.array(["é", "ab"]), np.array(["é".encode(), b"ab"])):
        assert_same(session.run(None, {"x": x}), [np.array(["é", "ab"], object)])
    with pytest.raises(onnxjit.InvalidArgument, match=r"input: x.*element of type int"):
        session.run(None, {"x": ["a", 1]})


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": X.astype("d")}, r"input: x\. Expected tensor\(float\), got an array of float64"),
        ({"x": X[0]}, r"rank for input: x\. Expected the shape \['batch', 3\], got \[3\]"),
        ({"x": X.T.copy()}, r"dimensions for input: x\. .* got \[3, 4\]"),
        ({"x": [[1, 2, 3], [4]]}, r"input: x\. Expected tensor\(float\), got a list"),
        ({"x": X, "z": X}, r"Invalid input name: z\. The model's inputs are \['x', 'bias'\]"),
        ({"z": X}, r"Required inputs \(\['x'\]\) are missing"),
    ],
)
def test_a_wrong_input_is_named(affine, feed, message):
    with pytest.raises(onnxjit.InvalidArgument, match=message):
        affine.run(None, feed)


def test_other_wrong_calls(affine):
    with pytest.raises(ValueError, match="missing"):
        affine.run(None, {})
    with pytest.raises(onnxjit.InvalidArgument, match=r"output name: q.*\['y', 'same'\]"):
        affine.run(["y", "q"], {"x": X})
    with pytest.raises(TypeError, match="must be a list"):
        affine.run("same", {"x": X})
    with pytest.raises(TypeError, match="must map input names"):
        affine.run(None, X)
    with pytest.raises(onnxjit.Fail, match="terminate"):
        affine.run(None, {"x": X}, onnxjit.RunOptions(terminate=True))
    with pytest.raises(TypeError, match="SerializeToString"):
        onnxjit.InferenceSession(parse(AFFINE))


def test_an_initializer_is_overridden_for_one_run(affine):
    for feed in ({"x": X, "bias": -BIAS}, {"x": X}, {"x": X, "bias": 2 * BIAS}):
        assert_same(affine.run(["y"], feed), [X + feed.get("bias", BIAS)])


def test_an_optional_input_may_be_left_out():
    session = open_text("m (optional(float[n]) x) => (bool y) { y = OptionalHasElement(x) }")
    for feed, present in (({}, False), ({"x": X[0]}, True), ({"x": None}, False)):
        assert_same(session.run(None, feed), [np.array(present)])


def test_one_compile_serves_all_sizes_and_a_failed_guard_costs_one_more():
    options, compiles = counting_options()
    session = open_text("m (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }", options)
    for sizes, expected in (((1, 1), 1), ((9, 9), 1), ((1, 5), 2), ((7, 1), 2), ((4, 4), 2)):
        a, b = floats(sizes[0]), floats(sizes[1]) + 1
        assert_same(session.run(None, {"a": a, "b": b}), [a - b])
        assert len(compiles) == expected
    with pytest.raises(onnxjit.Fail, match=r"Sub node 'y': cannot broadcast \[2\] with \[3\]"):
        session.run(None, {"a": floats(2), "b": floats(3)})


def test_an_input_without_a_rank_is_compiled_for_each_rank():
    options, compiles = counting_options()
    session = open_text("m (float[] x) => (float[] y) { y = Neg(x) }", options)
    assert not compiles
    for shape in ((2,), (2, 3), (5,), (1, 7)):
        assert_same(session.run(None, {"x": floats(*shape)}), [-floats(*shape)])
    assert len(compiles) == 2


def test_a_model_that_squeezes_a_size_of_one_is_not_compiled_for_every_size():
    options, compiles = counting_options()
    text = """m (float[n] x) => (float[] y) <int64 one = {1}> {
        count = Size(x)
        is_one = Equal(count, one)
        y = If(is_one) <then_branch = t () => (float a) { a = ReduceSum<keepdims = 0>(x) },
                        else_branch = e () => (float[n] b) { b = Identity(x) }>
    }"""
    session = open_text(text, options)
    for size, expected in ((5, 1), (2, 1), (9, 1), (1, 2), (3, 2), (0, 3)):
        assert_same(session.run(None, {"x": floats(size)}), [floats(size).squeeze()])
        assert len(compiles) == expected


def test_the_programs_for_pinned_values_are_bounded(monkeypatch):
    monkeypatch.setattr(program_set, "MOST_PROGRAMS", 2)
    options, compiles = counting_options()
    text = "m (float[a,b,c] x, int64[1] axes) => (float[?,?,?] y) { y = ReduceSum(x, axes) }"
    session, x = open_text(text, options), floats(2, 3, 4)
    for axis, expected in ((0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)):
        assert_same(session.run(None, {"x": x, "axes": [axis]}), [x.sum(axis, keepdims=True)])
        assert len(compiles) == expected


def test_a_dimension_may_be_fixed():
    options = onnxjit.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 4)
    session = open_text(AFFINE, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [4, 3]
    with pytest.raises(onnxjit.InvalidArgument, match="invalid dimensions"):
        session.run(None, {"x": X[:2]})


def test_threads_share_a_session_while_it_compiles():
    session = open_text("m (float[] x) => (float[] y) { y = Add(x, x) }")

    def work(seed):
        for size in range(1, 60):
            x = floats(*[size + seed] * (1 + size % 2))
            assert_same(session.run(None, {"x": x}), [2 * x])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_session_can_be_copied(tmp_path):
    onnx.save(parse(AFFINE), tmp_path / "model.onnx")
    session = onnxjit.InferenceSession(tmp_path / "model.onnx")
    for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert_same(twin.run(["y"], {"x": X}), [X + BIAS])


def test_an_unavailable_provider_is_a_warning():
    providers = [("ROCMExecutionProvider", {"device_id": 0}), *onnxjit.get_available_providers()]
    with pytest.warns(UserWarning, match="ROCMExecutionProvider"):
        session = onnxjit.InferenceSession(parse(AFFINE).SerializeToString(), providers=providers)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_options_keep_entries_and_refuse_misspelt_attributes():
    options = onnxjit.SessionOptions()
    options.add_session_config_entry("any.key", "1")
    assert options.get_session_config_entry("any.key") == "1"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
