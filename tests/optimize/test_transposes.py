import numpy as np
import onnx
import pytest
from models import assert_same, floats, peer_answers
from rewriting import build, operators, optimized, random_feed, transposed_bytes

import onnxjit
from onnxjit.graph.load import load
from onnxjit.ops.registry import CHANNELS_LAST
from onnxjit.optimize import pipeline
from onnxjit.optimize.layout.arrange import arrange, ask_for_channels_last

IN, OUT = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
BYTES = 4 * 2 * 5 * 6 * 4
CONSTANTS = {
    "w": floats(4, 4, 1, 1),
    "channels": floats(4, 1, 1),
    "row": floats(6),
    "one": 1,
    "last": -1,
    "picks": [3, 0, 0],
    "zeros": [0, 0],
    "ends": [1, 3],
    "space": [3, 2],
    "pads": [0, 1, 2, 0, 1, 0, 0, 3],
    "some_pads": [1, 0, 2, 3],
    "repeats": [1, 2, 1, 3],
    "sizes": [2, 4, 7, 9],
    "k": [2],
    "scales": np.float32([1, 1, 2, 3]),
    "some_scales": np.float32([2, 3]),
    "roi": np.float32([0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7]),
    "s": np.float32(0.05),
    "z": np.uint8(120),
    "per_channel": np.float32([0.1, 0.2, 0.05, 0.3]),
    "blocks": abs(floats(2, 4, 5, 2)) + 0.1,
}


def model_of(text, opset=21, domains=None):
    words = set(text.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return build(text, opset, domains, **used)


def between_a_pair(body, opset=21, batch="2"):
    return model_of(
        f"g (float[{batch},5,6,4] x) => (float[?,?,?,?] y) {{ t = {IN}(x) {body} y = {OUT}(u) }}",
        opset,
        {"com_microsoft": 1},
    )


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(t, channels) b = Sub(row, a) u = PRelu(b, channels)",
        "a = Greater(t, s) u = Where(a, t, channels)",
        "u = Softmax(t)",
        "u = LpNormalization<axis=1>(t)",
        "u = CumSum<reverse=1>(t, last)",
        "u = Gather<axis=1>(t, picks)",
        "u, i = TopK<axis=2>(t, k)",
        "v, i = TopK<axis=1>(t, k) u = GatherElements<axis=1>(t, i)",
        "a, b = Split<axis=-1, num_outputs=2>(t) u = Concat<axis=1>(b, a)",
        "u = Slice(t, zeros, ends)",
        "u = Slice(t, zeros, ends, space)",
        "u = Pad(t, pads)",
        'u = Pad<mode="reflect">(t, some_pads, , space)',
        "u = Tile(t, repeats)",
        "a = ReduceMax(t, space) n = Shape<start=2>(t) u = Expand(a, n)",
        "a = ReduceSum<keepdims=0>(t, space) b = Unsqueeze(a, space) u = Mul(t, b)",
        "a = Gather<axis=2>(t, one) b = Unsqueeze(a, k) u = Add(t, b)",
        "a = ArgMax<axis=1>(t) u = Cast<to=1>(a)",
        'u = Resize<mode="linear">(t, , scales)',
        "u = Resize(t, , , sizes)",
        "u = Resize<axes=[3,2]>(t, , some_scales)",
        'u = Resize<coordinate_transformation_mode="tf_crop_and_resize">(t, roi, , sizes)',
        "q = QuantizeLinear(t, per_channel) u = DequantizeLinear<axis=-3>(q, per_channel)",
        "q = com.microsoft.QuantizeLinear(t, s, z) a = com.microsoft.QLinearSigmoid(q, s, z, s, z)"
        " b = com.microsoft.QLinearAdd(a, s, z, q, s, z, s, z)"
        " c = com.microsoft.QLinearConcat<axis=1>(s, z, a, s, z, b, s, z)"
        " u = com.microsoft.DequantizeLinear(c, s, z)",
        "q = QuantizeLinear(t, s, z)"
        " a = com.microsoft.QLinearAveragePool<kernel_shape=[2,3]>(q, s, z, s, z)"
        " u = DequantizeLinear(a, s, z)",
    ],
)
@pytest.mark.parametrize("batch", ["2", "n"])
def test_a_pair_cancels_around(body, batch):
    assert operators(optimized(between_a_pair(body, batch=batch)))["Transpose"] == 0


@pytest.mark.parametrize(
    "body",
    [
        "u = ReduceMean<axes=[-1,1]>(t)",
        "u = Slice<starts=[1,0], ends=[2,3]>(t)",
        "u = Pad<pads=[0,1,2,0,1,0,0,3]>(t)",
        "u = Upsample<scales=[1.0,1.0,2.0,3.0]>(t)",
    ],
)
def test_old_opsets_have_their_attributes_rewritten(body):
    assert operators(optimized(between_a_pair(body, opset=8)))["Transpose"] == 0


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("u = Softmax<axis=2>(t)", 11),
        ("u = LayerNormalization(t, row)", 21),
        ('u = Resize<mode="cubic">(t, , scales)', 21),
    ],
)
def test_an_operator_that_needs_its_order_keeps_it(body, opset):
    assert operators(optimized(between_a_pair(body, opset)))["Transpose"] == 2


def test_a_pair_cancels_around_quantization_in_blocks():
    model = between_a_pair("""q = QuantizeLinear<axis=3, block_size=3>(t, blocks)
        u = DequantizeLinear<axis=3, block_size=3>(q, blocks)""")
    assert operators(optimized(model)) == {"QuantizeLinear": 1, "DequantizeLinear": 1}


def test_a_transpose_without_perm_reverses():
    model = model_of(
        "g (float[2,3,4] x) => (float[2,3,4] y) { t = Transpose(x) u = Exp(t) y = Transpose(u) }"
    )
    assert operators(optimized(model)) == {"Exp": 1}


def test_moving_axes_of_size_one_takes_no_transpose():
    model = model_of(f"g (float[a,1,1,b] x) => (float[a,b,1,1] y) {{ y = {IN}(x) }}")
    assert operators(optimized(model)) == {"Squeeze": 1, "Unsqueeze": 1}


def test_a_tensor_plus_its_transpose_keeps_one():
    model = model_of(
        "g (float[5,5] x) => (float[5,5] y) { r = Relu(x) t = Transpose(r) y = Add(r, t) }"
    )
    assert operators(optimized(model))["Transpose"] == 1


def test_a_transpose_goes_where_the_tensor_is_smallest():
    model = model_of(f"""g (float[2,5,6,4] x) => (float[2,4,5,6] y) {{
        t = {IN}(x) a = Greater(t, s) y = Cast<to=1>(a) }}""")
    assert transposed_bytes(optimized(model)) == BYTES // 4


def test_a_shared_transpose_is_not_multiplied():
    model = model_of(f"""g (float[2,5,6,4] x)
        => (float[2,4,5,6] a, float[2,4,5,6] b, float[2,1,1,4] y) {{
        t = {IN}(x) a = Conv(t, w) r = Relu(t) b = Conv(r, w)
        m = ReduceMax(r, space) y = {OUT}(m) }}""")
    assert transposed_bytes(optimized(model)) == BYTES


def test_an_output_keeps_its_layout_while_a_branch_cancels():
    model = model_of(f"""g (float[2,5,6,4] x) => (float[2,4,5,6] t, float[2,5,6,4] y) {{
        t = {IN}(x) u = Neg(t) y = {OUT}(u) }}""")
    assert transposed_bytes(optimized(model)) == BYTES


def test_a_shared_constant_serves_both_layouts():
    model = model_of(f"""g (float[2,5,6,4] x, float[2,4,5,6] v)
        => (float[2,5,6,4] y, float[2,4,5,6] o) {{
        t = {IN}(x) u = Add(t, channels) y = {OUT}(u) o = Add(v, channels) }}""")
    assert operators(optimized(model)) == {"Add": 2}


def test_a_transpose_sinks_into_the_only_branch_that_needs_it():
    model = model_of(f"""g (float[2,5,6,4] x, bool c) => (float[?,?,?,?] y) {{
        t = {IN}(x)
        y = If(c) <then_branch = a () => (float[?,?,?,?] p) {{ n = Neg(t) p = {OUT}(n) }},
                   else_branch = b () => (float[?,?,?,?] q) {{ q = Conv(t, w) }}> }}""")
    result = optimized(model)
    assert [node.op_type for node in result.graph.node] == ["If"]
    assert operators(result)["Transpose"] == 1


def test_a_loop_body_is_solved_and_gains_no_transpose():
    model = build(
        f"""g (float[2,5,6,4] x) => (float[2,5,6,4] y, float[3,2,4,5,6] all) {{
        t = {IN}(x)
        y, all = Loop(trips, , x) <body = b (int64 i, bool c, float[2,5,6,4] state)
            => (bool d, float[2,5,6,4] next, float[2,4,5,6] slice) {{
            d = Identity(c) a = {IN}(state) b = Tanh(a) next = {OUT}(b)
            slice = Conv(t, w) }}> }}""",
        trips=3,
        w=CONSTANTS["w"],
    )
    result = optimized(model)
    assert [node.op_type for node in result.graph.node] == ["Transpose", "Loop"]
    assert operators(result)["Transpose"] == 1


def test_quantized_units_stay_whole():
    def unit(op, x, y):
        return f"{y}0 = DequantizeLinear({x}, s, z) {y}1 = {op} {y} = QuantizeLinear({y}1, s, z)"

    model = build(
        f"""g (uint8[2,5,6,4] x) => (uint8[2,5,6,4] c, uint8[2,4,5,6] e, uint8[2,5,6,4] f) {{
        {unit(f"{IN}(a0)", "x", "a")} {unit("Mul(b0, k)", "a", "b")} {unit(f"{OUT}(c0)", "b", "c")}
        k = DequantizeLinear<axis=0>(codes, per_channel)
        weights = DequantizeLinear(table, s, z)
        e1 = Conv(b0, weights) e = QuantizeLinear(e1, s, z)
        f1 = Tanh(a0) f = QuantizeLinear(f1, s, z) }}""",
        codes=np.int8([1, -2, 3, 4]).reshape(4, 1, 1),
        table=np.arange(112, 128, dtype=np.uint8).reshape(4, 4, 1, 1),
        **{name: CONSTANTS[name] for name in ("s", "z", "per_channel")},
    )
    result = optimized(model)
    assert transposed_bytes(result) == BYTES // 4
    producers = {node.output[0]: node.op_type for node in result.graph.node}
    for node in result.graph.node:
        sources = {producers.get(name) for name in node.input}
        if node.op_type in ("Conv", "Mul", "Tanh"):
            assert sources == {"DequantizeLinear"}
        if node.op_type == "QuantizeLinear":
            assert producers[node.input[0]] in ("Conv", "Mul", "Tanh")


def test_a_path_through_another_provider_does_not_cancel():
    model = load(between_a_pair("a = Relu(t) u = Exp(a)").SerializeToString())
    with pipeline.editing(model) as editor:
        editor.foreign = {node for node in editor.nodes() if node.op_type == "Exp"}
        assert arrange(editor) == 0
    assert [node.op_type for node in model.ir.graph] == ["Transpose", "Relu", "Exp", "Transpose"]


def test_a_provider_can_ask_for_channels_last():
    model = load(
        between_a_pair("a = Conv(t, w) b = Add(a, channels) u = Conv(b, w)").SerializeToString()
    )
    with pipeline.editing(model) as editor:
        convolutions = [node for node in editor.nodes() if node.op_type == "Conv"]
        ask_for_channels_last(editor, dict.fromkeys(convolutions, CHANNELS_LAST))
        arrange(editor)
    found = [(node.domain, node.op_type) for node in model.ir.graph]
    assert found == [(CHANNELS_LAST, "Conv"), ("", "Add"), (CHANNELS_LAST, "Conv")]


def test_a_session_works_with_channels_last(tmp_path):
    model = model_of("""g (float[n,4,5,6] x) => (float[?,?,?,?] y, int64[4] shape) {
        a = Conv(x, w) b = Relu(a) shape = Shape(b) p = GlobalAveragePool(b) c = Mul(b, p)
        d = MaxPool<kernel_shape=[2,2]>(c) y = ConvTranspose(d, w) }""")
    loaded = load(model.SerializeToString())
    pipeline.optimize_for_cpu(loaded)
    assert sum(node.op_type == "Transpose" for node in loaded.ir.graph) == 2
    options = onnxjit.SessionOptions(optimized_model_filepath=tmp_path / "saved.onnx")
    session, feed = onnxjit.InferenceSession(model.SerializeToString(), options), random_feed(model)
    assert_same(session.run(None, feed), peer_answers(model, feed), atol=1e-4)
    assert operators(onnx.load(tmp_path / "saved.onnx")) == operators(model)
