"""What scripts/fuzz.py has found, each in its smallest form."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from harness import run
from models import assert_same, floats, parse, peer_answers
from native import guarded
from services.subjects import run_python

from onnxjit import InferenceSession, errors, optimize
from onnxjit.cli import main
from onnxjit.runtime import memory
from onnxjit.runtime.blobs import read_blob
from onnxjit.runtime.program_file import ProgramFile

INVALID = [
    ("(float[2,2] x) => (y) { y = EyeLike<dtype=8>(x) }", "strings and numbers"),
    ("(int8[3] x, float s) => (y) { y, z = DequantizeLinear(x, s) }", "cannot have 2 outputs"),
    ("(uint8[1,4,5] x, uint8[8,4,1] w) => (y) { y = Conv(x, w) }", "cannot be a tensor of uint8"),
    ("(float16[3] x) => (y) { y = BitwiseNot(x) }", "cannot be a tensor of float16"),
    ("(float[3] x) => (y) { y = Not(x) }", "cannot be a tensor of float32"),
    ("(int4[1,16,1] x, int64 n) => (y) { y = STFT(x, n, , n) }", "cannot be a tensor of int4"),
    ("(float[1,16,1] x, int64 n, double[4] w) => (y) { y = STFT(x, n, w) }", "must have one type"),
    ('(int64[1] n) => (y) { y = Slice("", n, n) }', "'data' cannot be left out"),
    (
        """(int64[3] x) => (y) { y = TfIdfVectorizer<mode="TF", max_gram_length=1,
        min_gram_length=1, max_skip_count=0, ngram_counts=[0, 1099511627776], ngram_indexes=[0],
        pool_int64s=[1]>(x) }""",
        "ngram_counts must be",
    ),
]


@pytest.mark.parametrize(("graph", "message"), INVALID, ids=[message for _, message in INVALID])
def test_an_invalid_node_is_named(graph, message):
    with pytest.raises(errors.InvalidGraph, match=f"node 'y': .*{message}"):
        InferenceSession(parse(f"g {graph}").SerializeToString())


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16"])
def test_products_of_narrow_integers_wrap_around(dtype):
    model = parse(f"""g ({dtype}[n,9] a, {dtype}[9,5] b) => (y) {{
        y = Einsum<equation="ij,jk->ik">(a, b) }}""")
    a, b = (np.arange(45).reshape(shape).astype(dtype) * 7 for shape in ((5, 9), (9, 5)))
    np.testing.assert_array_equal(run(model, {"a": a, "b": b})[0], a @ b, strict=True)


def test_types_are_checked_before_an_operators_first_opset():
    model = parse("g (double[3] x) => (y) { y = BitwiseAnd(x, x) }", opset=13)
    with pytest.raises(errors.InvalidGraph, match="cannot be a tensor of float64"):
        InferenceSession(model.SerializeToString())


def test_complex_numbers():
    model = parse("g (complex128[2,3] x) => (y) { y = Transpose(x) }")
    with pytest.raises(errors.NotImplemented, match="complex numbers"):
        InferenceSession(model.SerializeToString())


def test_a_batch_that_is_flattened_with_other_dynamic_sizes():
    model = parse("g (float[n,c,t] x) => (y, at) { y, at = MaxPool<kernel_shape=[2]>(x) }")
    feed = {"x": floats(2, 3, 4)}
    assert_same(run(model, feed), peer_answers(model, feed))


def test_a_description_of_the_wrong_form(tmp_path, monkeypatch):
    model, path = tmp_path / "m.onnx", tmp_path / "m.ojit"
    model.write_bytes(parse("g (float[3] x) => (y) { y = Neg(x) }").SerializeToString())
    monkeypatch.setattr("sys.argv", ["onnxjit", "compile", str(model), "-o", str(path)])
    with pytest.raises(SystemExit, match="0"):
        main()
    content, header = path.read_bytes(), struct.Struct("<8sIIQQ")
    magic, version, _, offset, _ = header.unpack_from(content)
    text = json.dumps(json.loads(content[offset:]) | {"signature": {"Signature": 7}}).encode()
    start = header.pack(magic, version, zlib.crc32(text), offset, len(text))
    path.write_bytes(start + content[header.size : offset] + text)
    with path.open("rb") as file, pytest.raises(errors.InvalidProgram, match="is damaged"):
        ProgramFile(file)


def test_an_input_left_out_of_a_list():
    text = 'g (float[2,3] x) => (y) { t = Transpose(x)  y = Concat<axis=0>(t, "") }'
    with pytest.raises(errors.InvalidGraph, match="input 1 cannot be left out"):
        InferenceSession(parse(text).SerializeToString())


def test_damaged_opsets():
    model = parse("g (float[3] x) => (y) { y = Neg(x) }", marked=1)
    with pytest.raises(errors.InvalidGraph, match="damaged opset"):
        InferenceSession(model.SerializeToString().replace(b"marked", b"mark\xff\xff"))
    model.opset_import[0].version = 2**32
    with pytest.raises(errors.InvalidGraph, match="damaged opset"):
        InferenceSession(model.SerializeToString())


def test_a_reference_to_an_attribute_outside_a_function():
    model = parse("g (float[2,3] x) => (y) { y = Transpose<perm=[1,0]>(x) }")
    model.graph.node[0].attribute[0].ref_attr_name = "order"
    with pytest.raises(errors.InvalidGraph, match="'perm' refers to a function's"):
        InferenceSession(model.SerializeToString())


def test_text_that_cannot_be_written_again():
    model = parse("g (float[3] x) => (y) { y = Neg(x) }")
    model.doc_string = "marked"
    content = model.SerializeToString().replace(b"marked", b"mark\xff\xff")
    assert InferenceSession(content).run(None, {"x": np.ones(3, np.float32)})[0].sum() == -3
    with pytest.raises(errors.InvalidGraph, match="cannot be written again: 'utf-8' codec"):
        optimize(content)


def test_a_shape_with_hundreds_of_entries_that_are_data():
    model = parse("g (float[a,b,c,d] x, int64[300] shape) => (y) { y = Reshape(x, shape) }")
    with pytest.raises(errors.NotImplemented, match="300 axes of one tensor"):
        InferenceSession(model.SerializeToString())


def test_boxes_in_float64():
    text = """g (double[1,2,4] boxes, double[1,1,2] scores, double[1] limit) => (y)
        <int64[1] n = {5}> { y = NonMaxSuppression(boxes, scores, n, limit, limit) }"""
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 1, 1.1]]])
    feed = {"boxes": boxes, "scores": np.array([[[0.6, 0.9]]]), "limit": np.array([0.5])}
    assert run(parse(text), feed)[0].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("place", [(-4, 2, 0), (2**62, 2, 0), (0, -1, 0), (0, 2**40, 0)])
def test_a_blob_outside_its_file(tmp_path, place):
    (tmp_path / "file").write_bytes(bytes(16))
    with (tmp_path / "file").open("rb") as file, pytest.raises(ValueError, match="not in the file"):
        read_blob(file, place)


def test_strings_that_are_added_where_they_are_scattered():
    text = 'g (string[2] x, int64[2] i) => (y) { y = ScatterElements<reduction="add">(x, i, x) }'
    with pytest.raises(errors.InvalidGraph, match="strings cannot be added"):
        InferenceSession(parse(text).SerializeToString())


def run_between_guards(model, feed):
    session = InferenceSession(model.SerializeToString())
    first, second = (
        session.run(None, {name: guarded(x, at_end=at_end) for name, x in feed.items()})
        for at_end in (True, False)
    )
    np.testing.assert_equal(first, second)
    return first


@pytest.mark.parametrize("target", [(0, 2), (3, 0)])
def test_a_loss_of_no_samples(target):
    model = parse(f"""g (float[a,b,c] x, int64{list(target)} target, float[n] weight) => (y) {{
        y = NegativeLogLikelihoodLoss<ignore_index=0>(x, target, weight) }}""")
    feed = {"x": floats(3, 5, 2), "target": np.zeros(target, np.int64), "weight": floats(5)}
    assert np.isnan(run_between_guards(model, feed)[0])


# Each makes `e`, which is empty, though where its elements would lie does not depend on that axis.
EMPTY = {
    "static": ("e = Neg(none)", "0"),
    "gathered": ("s = Shape(none)  i = Expand(index, s)  e = GatherElements(none, i)", "t"),
    "reshaped": (
        """s = Shape<start=1>(none)  wide = Expand(column, s)  like = Shape(none)
        e = Reshape<allowzero=1>(wide, like)""",
        "t",
    ),
}
READERS = {
    "sum": "y = ReduceSum(e)",
    "sums of rows": "y = ReduceSum(e, last)",
    "nested sums": "a = Softmax(e)  y = ReduceSum(a, last)",
    "product": "u = Transpose(e)  y = MatMul(none, u)",
    "attention": """a = MatMul(square, none)  b = Add(a, e)  c = Softmax(b)  u = Transpose(none)
        y = MatMul(c, u)""",
    "one row of attention": """a = MatMul(row, e)  b = Softmax(a)  u = Transpose(e)
        y = MatMul(b, u)""",
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("source", EMPTY)
def test_nothing_is_read_for_a_loop_that_never_runs(source, reader):
    nodes, length = EMPTY[source]
    model = parse(f"""g (float[n,{length}] none, float[m,1] column, int64 index, float[n,n] square,
        float[1,n] row) => (y) <int64[1] last = {{1}}> {{ {nodes}  {READERS[reader]} }}""")
    feed = {"none": floats(20, 0), "column": floats(2, 1), "index": np.array(99)}
    feed |= {"square": floats(20, 20), "row": floats(1, 20)}
    [y] = run_between_guards(model, feed)
    assert y.size > 0
    assert not y.any()


LITTLE_ADDRESS_SPACE = """
import resource, sys
import numpy as np, onnxjit

def answer(path):
    return onnxjit.InferenceSession(path).run(None, {"x": np.ones(3, "f")})[0].sum()

answer(sys.argv[1])
# As after a run that ran out of memory: the heap has room, but the process can map little more.
heap = [bytes(60_000) for _ in range(2000)]
del heap[:-1]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**22,) * 2)
print(answer(sys.argv[2]))
"""


def test_a_compile_with_no_room_for_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_MIB", "0")
    monkeypatch.setenv("ONNXJIT_NUM_THREADS", "2")
    for name in ("Abs", "Neg"):
        model = parse(f"g (float[3] x) => (y) {{ y = {name}(x) }}")
        (tmp_path / name).write_bytes(model.SerializeToString())
    assert run_python("-c", LITTLE_ADDRESS_SPACE, tmp_path / "Abs", tmp_path / "Neg") == "-3.0\n"


def test_pages_that_the_system_refuses():
    with pytest.raises(errors.RuntimeException, match="not enough memory"):
        memory.allocate(2**60)


COUNTING = """none = SequenceEmpty<dtype=7>()
    s = Loop(n, , none) <body = b (int64 i, bool c, seq(int64) old) => (c, new) {
        new = SequenceInsert(old, i) }>"""


ROTATING = """y = Loop(n, , s) <body = b (int64 i, bool c, seq(int64) old) => (c, new) {
    first = Constant<value_int=0>()  head = SequenceAt(old, first)
    rest = SequenceErase(old, first)  new = SequenceInsert(rest, head) }>"""


@pytest.mark.parametrize("then", ["y = Identity(s)", ROTATING], ids=["list", "queue"])
def test_a_loop_appends_to_a_sequence_in_linear_memory(then):
    model = parse(f"g (int64 n) => (y) {{ {COUNTING} {then} }}")
    session = InferenceSession(model.SerializeToString())
    tracemalloc.start()
    try:
        [items] = session.run(None, {"n": np.array(4000)})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert items == list(range(4000))
    assert peak < 2000 * len(items)


def test_sequences_that_start_alike_keep_their_own_ends():
    model = parse(f"""g (int64 n, int64 m) => (s, a, b, c, d, last) <int64 end = {{-1}}> {{
        {COUNTING}  a = SequenceInsert(s, n)  b = SequenceInsert(s, m)  c = SequenceInsert(a, m)
        d = SequenceErase(s)  last = SequenceAt(s, end) }}""")
    outputs = run(model, {"n": np.array(2), "m": np.array(7)})
    assert outputs == [[0, 1], [0, 1, 2], [0, 1, 7], [0, 1, 2, 7], [0], 1]


def test_an_erased_end_does_not_come_back():
    model = parse(f"""g (int64 n, int64 m) => (s, a, b, c) <int64 one = {{1}}> {{ {COUNTING}
        d = SequenceErase(s)  a = SequenceInsert(d, m)  b = SequenceErase(s, one)
        c = SequenceInsert(s, n) }}""")
    outputs = run(model, {"n": np.array(3), "m": np.array(7)})
    assert outputs == [[0, 1, 2], [0, 1, 7], [0, 2], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    "nodes",
    [
        """x = Expand(one, image)  w = Expand(one, filters)
        y = ConvInteger<pads=[1,1,1,65536]>(x, w)""",
        "x = Expand(one, square)  y = MatMulInteger(x, x)",
    ],
)
def test_a_constant_that_takes_too_long_to_compute(nodes):
    model = parse(f"""g () => (y) <int8 one = {{1}}, int64[4] image = {{2,64,12,13}},
        int64[4] filters = {{48,64,3,3}}, int64[2] square = {{8000,8000}}> {{ {nodes} }}""")
    with pytest.raises(errors.NotImplemented, match="multiplications to compute a constant"):
        InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("node", ["Expand(x, shape)", "MaxUnpool<kernel_shape=[1]>(x, i, shape)"])
def test_a_shape_with_very_many_entries(node):
    inputs = "float[1,1,1] x, int64[1,1,1] i, int64[30000] shape"
    model = parse(f"g ({inputs}) => (y) {{ y = {node} }}")
    with pytest.raises(errors.NotImplemented, match="axes of one tensor"):
        InferenceSession(model.SerializeToString())


def test_an_opset_before_the_first_leaves_no_node_unchecked():
    model = parse("g (float[3] x, int64[1] i) => (y) { y = Gather(x, i) }", opset=0)
    model.graph.node[0].input[:] = ["", ""]
    with pytest.raises(errors.InvalidGraph, match="Gather"):
        InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("node", ['GreaterOrEqual("", t)', "QuantizeLinear(t)"])
def test_the_form_of_an_operator_before_its_opset_is_checked(node):
    nodes = f"t = Transpose(x)  u = {node}  y = Transpose(u)"
    model = parse(f"g (float[2,3] x) => (y) {{ {nodes} }}", opset=9)
    with pytest.raises(errors.InvalidGraph, match=r"at least 2 inputs|left out"):
        InferenceSession(model.SerializeToString())


def test_a_scale_with_more_axes_than_what_it_normalizes():
    model = parse("""g (float[2,3] x, float[4,3,2] scale) => (y) {
        t = Transpose(x)  y = LayerNormalization<axis=0>(t, scale) }""")
    x, scale = np.arange(6, dtype="f").reshape(2, 3), np.ones((4, 3, 2), "f")
    [y] = run(model, {"x": x, "scale": scale})
    np.testing.assert_allclose(y, (x.T - x.mean()) / x.std() * scale, 1e-4)


def test_a_constant_output_that_is_too_large_is_refused_before_its_parts_are_computed(monkeypatch):
    model = parse("""g () => (y) <float one = {1}, int64[2] wide = {4096, 4096},
        int64[3] huge = {64, 4096, 4096}, int64 axis = {0}> {
        x = Expand(one, wide)  sums = CumSum(x, axis)  a = Exp(sums)  b = CumSum(a, axis)
        y = Expand(b, huge) }""")
    monkeypatch.setattr("onnxjit.lower.placement.evaluate_fixed", pytest.fail)
    with pytest.raises(errors.NotImplemented, match="bytes in a constant"):
        InferenceSession(model.SerializeToString())


def test_col2im_compiles_for_the_sides_of_an_image_with_many_axes():
    model = parse("""g (float[?,?,?] x, int64[n] image, int64[n] block) => (y) {
        y = Col2Im(x, image, block) }""")
    session = InferenceSession(model.SerializeToString())
    for side in (2, 3):
        windows = np.ones((1, 2**7, (side - 1) ** 7), "f")
        [y] = session.run(None, {"x": windows, "image": np.full(7, side), "block": np.full(7, 2)})
        assert y.shape == (1, 1, *[side] * 7)
        assert (y.sum(), y.max()) == (windows.size, (side - 1) ** 7)


@pytest.mark.parametrize(
    "call",
    [
        "SequenceErase(x)",
        "SequenceLength(x)",
        "SequenceAt(x, first)",
        "SequenceInsert(x, x)",
        "ConcatFromSequence<axis=0>(x)",
        "SequenceMap<body = b (string[] i) => (o) { o = Identity(i) }>(x)",
    ],
)
def test_a_tensor_is_no_sequence(call):
    model = parse(f"g (string[5] x) => (y) <int64 first = {{0}}> {{ y = {call} }}")
    with pytest.raises(errors.InvalidGraph, match="expected a sequence, but got a tensor"):
        InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("shape", [[3], [2**40], [2**31] * 40])
@pytest.mark.parametrize("kind", ["float", "int64", "float16", "bool", "int4"])
def test_a_weight_without_data_is_not_taken_for_zeros(kind, shape):
    model = parse(f"g () => (y) <{kind}[3] w = {{}}> {{ y = Identity(w) }}")
    model.graph.initializer[0].dims[:] = shape
    with pytest.raises(errors.InvalidGraph, match=r"tensor 'w' .* bytes, not 0"):
        InferenceSession(model.SerializeToString())
