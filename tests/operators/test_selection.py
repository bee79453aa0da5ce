"""Operators whose results depend on the order, the values or the indices of elements."""

import numpy as np
import pytest
from harness import evaluate, run
from models import assert_same, floats, parse, peer_answers

from onnxjit import InferenceSession, errors


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "int64", "uint64"])
def test_top_k_is_stable_for_any_k(dtype, largest):
    spelled = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    model = parse(f"""g ({spelled}[n, m] x, int64[1] k) => (values, indices) {{
        values, indices = TopK<largest={largest}>(x, k)
    }}""")
    session = InferenceSession(model.SerializeToString())
    if "float" in dtype:
        ascending = np.array([-np.inf, -2, -0.0, 0, 1e-30, 3, np.inf, np.nan], dtype)
        ranks = np.array([0, 1, 2, 2, 3, 4, 5, 6])
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        ascending = np.array([least, least + 1, 5, most // 2, most // 2 + 1, most], dtype)
        ranks = np.arange(6)
    for rows, length, count in [(3, 1, 1), (2, 37, 37), (40, 300, 7), (2, 5, 0), (0, 4, 2)]:
        picks = np.random.default_rng(length).integers(len(ranks), size=(rows, length))
        order = np.argsort(-ranks[picks] if largest else ranks[picks], stable=True)[:, :count]
        feed = {"x": ascending[picks], "k": np.array([count])}
        want = [np.take_along_axis(feed["x"], order, 1), order]
        assert_same(session.run(None, feed), want)
        assert_same(evaluate(model, feed), want)
    with pytest.raises(errors.InvalidArgument, match="cannot select 5 of 4"):
        session.run(None, feed | {"k": np.array([5])})


def test_non_zero_and_compress_find_any_number():
    model = parse("""g (float[a, b, c] x, bool[d] keep) => (found, kept) {
        found = NonZero(x)
        kept = Compress<axis=2>(x, keep)
    }""")
    session = InferenceSession(model.SerializeToString())
    for shape, threshold in [((2, 3, 50), 0.5), ((1, 2, 3), 9), ((2, 2, 2), -9), ((2, 0, 3), 0)]:
        x = np.where(floats(*shape) > threshold, floats(*shape), 0)
        keep = floats(shape[2] - 1) > threshold
        want = [np.array(np.nonzero(x)), np.compress(keep, x, axis=2)]
        assert_same(session.run(None, {"x": x, "keep": keep}), want)


def test_gather_and_scatter_with_negative_and_repeated_indices():
    model = parse("""g (float[n, m] x, int64[k, 2] i, float[k, 2] u) => (a, b, c, d) {
        a = GatherElements(x, i)
        b = GatherND(x, i)
        c = ScatterElements<reduction="add">(x, i, u)
        largest = ReduceMax<keepdims=0>(u, last)
        last = Constant<value_ints=[1]>()
        d = ScatterND<reduction="max">(x, i, largest)
    }""")
    feed = {"x": floats(4, 3), "i": np.array([[0, -1], [0, 2], [-4, 1]]), "u": floats(3, 2)}
    assert_same(run(model, feed), peer_answers(model, feed))


def test_scatter_checks_each_coordinate():
    model = parse("g (float[2, 3] x, int64[1, 2] i, float[1] u) => (y) { y = ScatterND(x, i, u) }")
    with pytest.raises(errors.InvalidArgument, match="index 4 is out of range"):
        run(model, {"x": floats(2, 3), "i": np.array([[0, 4]]), "u": floats(1)})


def test_an_integer_mean_rounds_down_and_does_not_overflow():
    model = parse(
        """g (int64[3] x, int64[3] i, int64[3] u) => (y) {
            y = ScatterElements<reduction="mean">(x, i, u)
        }""",
        opset=29,
    )
    most = 2**63 - 1
    feed = {"x": np.array([most, -2, 7]), "i": np.array([0, 0, 1]), "u": np.array([most, most, 1])}
    assert_same(run(model, feed), [np.array([most, -1, 7])])


def test_unique_strings_in_order_of_appearance():
    model = parse("g (string[n] x) => (y, i, j, c) { y, i, j, c = Unique<sorted=0>(x) }")
    feed = {"x": np.array(["pear", "apple", "pear", "fig"], object)}
    assert_same(run(model, feed), peer_answers(model, feed))
