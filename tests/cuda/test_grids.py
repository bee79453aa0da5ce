"""Loop nests on a GPU, at the edges of vectors, warps, teams and blocks."""

from dataclasses import replace

import numpy as np
import pytest
from gpu_sessions import assert_close, check, graph, open_session
from models import floats

import onnxjit
from onnxjit.cuda import grids

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::UserWarning")]

LENGTHS = (1, 2, 3, 4, 31, 32, 33, 128, 130, 1024, 1025, 4100, 9001, 40_000)


def test_pointwise_work_with_broadcasts():
    model = graph("""g (float[n, m] x, float[m] y, float[n, 1] z) => (float[n, m] r) {
        a = Add(x, y)
        b = Erf(a)
        r = Mul(b, z)
    }""")
    shapes = [
        (1, 1),
        (3, 4),
        (5, 7),
        (33, 128),
        (2, 1026),
        (0, 4),
        (4, 0),
        (1031, 1028),
        (515, 513),
    ]
    check(model, *({"x": floats(n, m), "y": floats(m), "z": floats(n, 1)} for n, m in shapes))


@pytest.mark.parametrize("start", [0, 1, 2, 4])
def test_a_slice_need_not_start_at_a_whole_vector(start):
    model = graph(
        "g (float[n, m] x) => (float[n, 8] y) { a = Slice(x, start, end, axes) y = Neg(a) }",
        start=np.array([start]),
        end=np.array([start + 8]),
        axes=np.array([1]),
    )
    check(model, *({"x": floats(3, m)} for m in (12, 13, 14, 16)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_along_each_axis(axis):
    model = graph(f"g (float[a, b, c] x) => (float[a, b, c] y) {{ y = Softmax<axis={axis}>(x) }}")
    shapes = [np.roll([length, 3, 4], axis).tolist() for length in LENGTHS[:-1]]
    check(model, *({"x": floats(*shape)} for shape in shapes), tolerance=2e-5)


@pytest.mark.parametrize("rows", [1, 5, 700])
@pytest.mark.parametrize("width", [5, 768])
def test_layer_normalization_after_a_sum(rows, width):
    model = graph(
        f"""g (float[n, {width}] x, float[n, {width}] r) => (float[n, {width}] y) {{
            s = Add(x, r)
            y = LayerNormalization(s, gain, shift)
        }}""",
        gain=floats(width),
        shift=floats(width) / 2,
    )
    check(model, {"x": floats(rows, width), "r": floats(rows, width) ** 2})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["float", "double", "int64", "int32", "uint8"])
def test_extremes_of_every_width(kind, axis):
    model = graph(
        f"""g ({kind}[n, m] x) => ({kind}[k] most, int64[k] place) {{
            most = ReduceMax<keepdims=0>(x, axes)
            place = ArgMin<axis={axis}, keepdims=0>(x)
        }}""",
        axes=np.array([axis]),
    )
    dtype = {"float": "f4", "double": "f8"}.get(kind, kind)
    shapes = [np.roll([length, 8], axis).tolist() for length in (1, 33, 256, 5001)]
    check(model, *({"x": abs(floats(*shape) * 50).astype(dtype)} for shape in shapes))


def test_a_sum_of_everything_and_of_nothing():
    model = graph("g (float[n] x) => (float y) { a = Abs(x) y = ReduceSum<keepdims=0>(a) }")
    check(model, *({"x": floats(length)} for length in (0, *LENGTHS)))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_running_totals(kind, axis):
    model = graph(
        f"g ({kind}[n, m] x) => ({kind}[n, m] y) {{ y = CumSum(x, a) }}", a=np.array(axis)
    )
    shapes = [(1, 1), (5, 31), (3, 32), (130, 33), (2, 1000), (0, 3), (3, 0)]
    dtype = kind.replace("float", "f4")
    check(model, *({"x": (floats(*shape) * 9).astype(dtype)} for shape in shapes))


def test_pools_and_padding():
    model = graph("""g (float[n, 8, h, w] x) => (float[n, 8, p, q] y, float[n, 8, 1, 1] z) {
        y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
        a = AveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(y)
        z = GlobalAveragePool(a)
    }""")
    check(model, {"x": floats(2, 8, 9, 12)}, {"x": floats(1, 8, 70, 64)})


@pytest.mark.parametrize("perm", [[1, 0, 2], [0, 2, 1], [2, 1, 0]])
def test_transposes(perm):
    model = graph(f"g (float[a, b, c] x) => (float[d, e, f] y) {{ y = Transpose<perm={perm}>(x) }}")
    check(model, *({"x": floats(*shape)} for shape in [(2, 3, 4), (33, 8, 65), (1, 100, 3)]))


@pytest.mark.parametrize("pieces", [2, 20])
def test_joins(pieces):
    names = [f"x{n}" for n in range(pieces)]
    inputs = ", ".join(f"float[3, m{n}] {name}" for n, name in enumerate(names))
    model = graph(f"g ({inputs}) => (float[3, m] y) {{ y = Concat<axis=1>({', '.join(names)}) }}")
    check(model, *({x: floats(3, n * step) for n, x in enumerate(names)} for step in (1, 4)))


@pytest.mark.parametrize("kind", ["float", "double"])
def test_functions_from_libdevice(kind):
    model = graph(f"""g ({kind}[n] x) => ({kind}[n] s, {kind}[n] p, {kind}[n] e) {{
        s = Sin(x)
        a = Abs(x)
        p = Pow(a, s)
        e = Exp(s)
    }}""")
    check(model, {"x": np.array([0.5, -3, 1e7, 3e9], "f4" if kind == "float" else "f8")})


def test_an_index_out_of_range_names_its_node_and_spoils_no_later_run():
    model = graph("g (int64[n] i) => (float[n, 8] y) { y = Gather(table, i) }", table=floats(5, 8))
    model.graph.node[0].name = "lookup"
    session = check(model, {"i": np.array([4, -5, 0])})
    with pytest.raises(onnxjit.InvalidArgument, match=r"'lookup'.*index 5 .* size 5"):
        session.run(None, {"i": np.array([0, 5, 1])})
    assert_close(session.run(None, {"i": np.array([1, 2, 3])}), [floats(5, 8)[1:4]])


def test_counting_in_64_bits(monkeypatch):
    layout = grids.Grid.layout
    monkeypatch.setattr(grids.Grid, "layout", lambda *given: replace(layout(*given), is_long=True))
    model = graph("g (float[n, m] x) => (float[n, m] y) { a = Softmax(x) y = Softmax<axis=0>(a) }")
    check(model, {"x": floats(40, 12)})


def test_more_elements_than_32_bits_count(gpu):
    if gpu is not None:
        pytest.skip("the simulation would take hours")
    model = graph(
        """g (uint8[n, 1] x, uint8[1, m] y) => (uint8[n, m] z) { z = BitwiseXor(x, y) }""",
    )
    x, y = (np.arange(70_000) % 251).astype("u1"), (np.arange(65_536) % 241).astype("u1")
    [z] = open_session(model).run(None, {"x": x[:, None], "y": y[None]})
    for row in (0, 32_768, 65_536, 69_999):
        np.testing.assert_array_equal(z[row], x[row] ^ y)
