"""Products and convolutions, in each way that they can reach cuBLAS and cuDNN."""

import numpy as np
import pytest
from gpu_sessions import assert_close, check, graph, open_session
from models import floats, peer_answers

from onnxjit.cuda import products

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::UserWarning")]

PRECISIONS = pytest.mark.parametrize(
    "options",
    [{}, {"use_tf32": 1, "tolerance": 5e-3}, {"use_fp16": 1, "tolerance": 5e-3}],
    ids=["f32", "tf32", "f16"],
)


def launches(gpu, session, feed):
    """Those of a run at new sizes: products, and kernels of our own."""
    gpu.calls.clear()
    session.run(None, feed)
    return gpu.calls["cublas"], gpu.calls["kernel"]


def layer(ending, depth=24, columns=40):
    return graph(
        f"""g (float[n, {depth}] x, float[n, {columns}] r) => (float[n, {columns}] y) {{
            p = MatMul(x, w)
            {ending}
        }}""",
        w=floats(depth, columns),
        b=floats(columns),
        c=np.float32(0.3),
    )


@PRECISIONS
@pytest.mark.parametrize("sizes", [(24, 40), (7, 13), (1, 1)])
@pytest.mark.parametrize(
    "ending",
    [
        "y = Identity(p)",
        "y = Add(p, b)",
        "s = Mul(p, c) t = Add(s, b) y = Add(r, t)",
        "t = Add(p, b) y = Mul(t, c)",
        "t = Add(p, b) y = Gelu(t)",
        "t = Add(p, r) y = Softmax(t)",
    ],
)
def test_endings(ending, sizes, options):
    feeds = ({"x": floats(n, sizes[0]), "r": floats(n, sizes[1])} for n in (1, 37, 0))
    check(layer(ending, *sizes), *feeds, **options)


@pytest.mark.parametrize(
    ("ending", "kernels"),
    [
        ("s = Mul(p, c) t = Add(s, b) y = Add(r, t)", 0),
        ("t = Add(p, b) y = Relu(t)", 1),
        ("t = Add(p, b) u = Add(t, r) y = Softmax(u)", 1),
    ],
)
def test_an_ending_costs_at_most_one_kernel(simulation, ending, kernels):
    feed = {"x": floats(3, 24), "r": floats(3, 40)}
    assert launches(simulation, open_session(layer(ending)), feed) == (1, kernels)


@PRECISIONS
@pytest.mark.parametrize("columns", [255, 257, 264])
def test_many_columns_of_an_odd_number(columns, options):
    feed = {"x": floats(3, 256), "r": floats(3, columns)}
    check(layer("t = Add(p, b) y = Add(t, r)", 256, columns), feed, **options)


def test_float32_is_not_rounded_to_tf32():
    x = 1 + np.arange(256 * 256, dtype="f4").reshape(256, 256) * np.float32(2**-22)
    model = graph(
        "g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=np.eye(256, dtype="f4")
    )
    np.testing.assert_array_equal(open_session(model).run(None, {"x": x})[0], x)


def test_a_nan_reaches_its_own_row_and_no_other():
    x = floats(8, 24)
    x[2, 3] = np.nan
    [y] = open_session(layer("t = Add(p, b) y = Relu(t)")).run(None, {"x": x, "r": floats(8, 40)})
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [n == 2 for n in range(8)]


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize(("turns_a", "turns_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_transposed_operands(kind, turns_a, turns_b):
    model = graph(f"""g ({kind}[a, b] x, {kind}[c, d] w, {kind}[e] z) => ({kind}[n, m] y) {{
        y = Gemm<transA={turns_a}, transB={turns_b}, alpha=2.5>(x, w, z)
    }}""")
    dtype = "f4" if kind == "float" else "f8"
    feeds = (
        {
            "x": floats(*(n, k)[:: 1 - 2 * turns_a]).astype(dtype),
            "w": floats(*(k, m)[:: 1 - 2 * turns_b]).astype(dtype),
            "z": floats(m).astype(dtype),
        }
        for n, k, m in [(5, 6, 7), (1, 9, 4), (4, 1, 1), (16, 32, 8)]
    )
    check(model, *feeds)


def test_batches_that_broadcast_and_a_depth_of_nothing():
    model = graph(
        "g (float[a, b, n, k] x, float[c, d, k, m] w) => (float[e, f, n, m] y) { y = MatMul(x, w) }"
    )
    shapes = [((2, 3), (2, 3), 5), ((2, 1), (1, 3), 5), ((1, 1), (2, 3), 8), ((2, 3), (2, 3), 0)]
    check(model, *({"x": floats(*a, 4, k), "w": floats(*b, k, 6)} for a, b, k in shapes))


def attention(width):
    weights = {f"w{x}": floats(3 * width, 3 * width + n)[:, n:] / 4 for n, x in enumerate("qkv")}
    return graph(
        f"""g (float[b, s, {3 * width}] x, float[b, 1, 1, s] mask) => (float[b, s, w] y) {{
            q0 = MatMul(x, wq)  q1 = Add(q0, bias)  q2 = Reshape(q1, heads)
            k0 = MatMul(x, wk)                      k2 = Reshape(k0, heads)
            v0 = MatMul(x, wv)  v1 = Add(bias, v0)  v2 = Reshape(v1, heads)
            q3 = Transpose<perm=[0, 2, 1, 3]>(q2)  q = Mul(q3, scale)
            k3 = Transpose<perm=[0, 2, 3, 1]>(k2)  k = Mul(k3, scale)
            v = Transpose<perm=[0, 2, 1, 3]>(v2)
            scores = MatMul(q, k)  masked = Add(scores, mask)  p = Softmax(masked)
            mixed = MatMul(p, v)  back = Transpose<perm=[0, 2, 1, 3]>(mixed)
            joined = Reshape(back, flat)
            y = MatMul(joined, wv)
        }}""",
        **weights,
        bias=floats(3 * width),
        heads=np.array([0, 0, 3, width]),
        flat=np.array([0, 0, 3 * width]),
        scale=np.float32(0.4),
    )


def attention_feed(batch, length, width):
    return {"x": floats(batch, length, 3 * width), "mask": floats(batch, 1, 1, length)}


@PRECISIONS
@pytest.mark.parametrize("width", [5, 16])
def test_attention(width, options):
    feeds = (attention_feed(*sizes, width) for sizes in [(1, 8), (2, 7), (3, 16), (2, 1)])
    check(attention(width), *feeds, **options)


def test_attention_is_four_products_and_a_softmax(simulation):
    assert launches(simulation, open_session(attention(16)), attention_feed(1, 8, 16)) == (4, 1)


def test_a_product_that_is_an_output_too_keeps_its_bias_apart():
    model = graph(
        """g (float[n, 8] x) => (float[n, 4] p, float[n, 4] y, float[n, 6] z) {
            p = MatMul(x, w)
            y = Add(p, b)
            z = MatMul(x, v)
        }""",
        w=floats(8, 4),
        v=floats(8, 6),
        b=floats(4),
    )
    check(model, {"x": floats(3, 8)})


def test_a_single_row_that_is_written_over_its_residual():
    model = graph(
        """g (float[1, 512] x) => (float[1, 512] y) {
            r = MatMul(x, w)  t = Softmax(r)  p = MatMul(t, w)  y = Add(p, r)
        }""",
        w=floats(512, 512),
    )
    check(model, {"x": floats(1, 512)})


def test_a_model_in_float16():
    text = """g (float16[n, 32] x) => (float16[n, 32] y) {
        p = MatMul(x, w)  t = Add(p, b)  a = Relu(t)  q = MatMul(a, w)  y = Add(q, a)
    }"""
    w, b, x = (floats(*shape).astype("f2") for shape in [(32, 32), (32,), (9, 32)])
    check(graph(text, w=w, b=b), {"x": x}, tolerance=3e-3)


CONVOLUTIONS = {
    "pointwise": ((16, 8, 1, 1), ""),
    "padded": ((16, 8, 3, 3), "<pads=[1, 1, 1, 1]>"),
    "strided": ((6, 8, 3, 2), "<strides=[2, 3], dilations=[2, 1]>"),
    "lopsided": ((8, 8, 2, 2), "<pads=[0, 1, 1, 0]>"),
    "grouped": ((16, 4, 3, 3), "<group=2, pads=[1, 1, 1, 1]>"),
    "depthwise": ((8, 1, 3, 3), "<group=8, pads=[1, 1, 1, 1]>"),
    "multiplied": ((16, 1, 3, 3), "<group=8, strides=[2, 2]>"),
    "sound": ((16, 8, 5), "<pads=[2, 2], dilations=[2]>"),
    "volume": ((4, 8, 2, 3, 2), "<pads=[0, 1, 0, 0, 1, 0]>"),
}


def convolution(name):
    shape, attributes = CONVOLUTIONS[name]
    space = ", ".join("hwd"[: len(shape) - 2])
    model = graph(
        f"""g (float[n, 8, {space}] x) => (float[n, m, {space.upper()}] y) {{
            c = Conv{attributes}(x, w, b)
            y = Relu(c)
        }}""",
        w=floats(*shape),
        b=floats(shape[0]),
    )
    return model, {"x": floats(2, 8, *(11, 9, 4)[: len(shape) - 2])}


@PRECISIONS
@pytest.mark.parametrize("is_large", [False, True], ids=["unfolded", "cudnn"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(gpu, monkeypatch, name, is_large, options):
    if is_large:
        monkeypatch.setattr(products, "_MOST_UNFOLDED_BYTES", 0)
    check(*convolution(name), **options)
    if gpu is not None:
        has_patches = name not in ("pointwise", "depthwise", "multiplied")
        assert gpu.calls["cudnn"] == (is_large and has_patches)


def test_filters_that_are_an_input():
    model = graph("""g (float[1, 4, 6, 6] x, float[m, 4, 3, 3] w) => (float[1, m, 4, 4] y) {
        y = Conv(x, w)
    }""")
    check(model, {"x": floats(1, 4, 6, 6), "w": floats(5, 4, 3, 3)})


def test_a_transposed_convolution():
    model = graph(
        """g (float[n, 4, h, w] x) => (float[n, 6, p, q] y) {
            y = ConvTranspose<strides=[2, 2]>(x, f)
        }""",
        f=floats(4, 6, 3, 3),
    )
    feed = {"x": floats(2, 4, 5, 7)}
    assert_close(open_session(model).run(None, feed), peer_answers(model, feed))
