"""Small models that ask for an absurd amount of work, and large ones that are still allowed."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import run
from models import floats, parse

from onnxjit import InferenceSession, dims, errors, limits

X = {"x": floats(3)}


def calls(levels, body):
    """Functions f0, f1, ... of which each has `body`, where `next` is the one after it."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = [body.replace("next", f"local.f{n + 1}") for n in range(levels)] + ["y = Neg(x)"]
    functions = [f"{header} f{n} (x) => (y) {{ {text} }}" for n, text in enumerate(bodies)]
    return parse("g (float[n] x) => (y) { y = local.f0(x) }" + "\n".join(functions), local=1)


def growing_loops(levels):
    body = f"y{levels} = Concat<axis=0>(x{levels}, x0)"
    for n in reversed(range(levels)):
        body = f"""y{n} = Loop(once, , x{n}) <body = b (i{n}, c{n}, x{n + 1}) => (c{n}, y{n + 1})
            {{ {body} }}>"""
    return parse(f"g (float[3] x0) => (y0) <int64 once = {{1}}> {{ {body} }}")


def chain(length, head, link, tail=""):
    links = "\n".join(link.format(n=n, next=n + 1) for n in range(length))
    return parse(f"g {head} {{ {links} {tail} }}")


def named_axes(rank):
    return ",".join(f"n{axis}" for axis in range(rank))


TOO_MUCH = {
    "exponential functions": (calls(30, "a = next(x) y = next(a)"), limits.NODES),
    "deep functions": (calls(1500, "y = next(x)"), limits.NESTING),
    "growing loops": (growing_loops(25), limits.RESHAPING_LOOPS),
    "declared rank": (f"(float[{named_axes(1000)}] x) => (y) {{ y = Transpose(x) }}", limits.RANK),
    "computed rank": ("(float[1] x, int64[60] s) => (y) { y = Expand(x, s) }", limits.RANK),
    "long shape": ("(float[1] x, int64[99999999] s) => (y) { y = Reshape(x, s) }", limits.SIZES),
    "product of sums": (
        f"""(float[{named_axes(24)}] x) => (y) <int64[48] p = {{{",".join("1" * 48)}}}> {{
        a = Pad(x, p)  y = Flatten(a) }}""",
        limits.TERMS,
    ),
    "huge constant": (
        "() => (y) <int64[2] s = {1000000, 1000000}> { a = ConstantOfShape(s) y = Sin(a) }",
        limits.COMPUTED_BYTES,
    ),
    "sizes that wrap around": (
        "(float[4,1] x) => (y) <int64[2] n = {1, 4611686018427387905}> { y = Tile(x, n) }",
        limits.ELEMENTS,
    ),
    "factors that wrap around": (
        """(float[n] x) => (y) <int64[1] r = {4294967296}> { a = Tile(x, r)  y = Tile(a, r) }""",
        limits.ELEMENTS,
    ),
    "window": (
        "(float[1,5,5] x, int64[16] s, int64[16] b) => (y) { y = Col2Im(x, s, b) }",
        limits.WINDOW_AXES,
    ),
    "stride": (
        """(float[1,2,n,5] x, float[2,3,5,5] w) => (y) {
        y = ConvTranspose<strides=[4611686018427387904,4]>(x, w) }""",
        limits.STEPS,
    ),
    "phases": (
        """(float[1,1,3,3] x, float[1,1,300,300] w) => (y) {
        y = ConvTranspose<strides=[301,299], dilations=[2,3]>(x, w) }""",
        limits.PIECES,
    ),
    "columns": (
        """(int64[3] x) => (y) { y = TfIdfVectorizer<mode="TFIDF", max_gram_length=1,
        min_gram_length=1, max_skip_count=0, ngram_counts=[0], ngram_indexes=[900000000],
        pool_int64s=[1], weights=[1.0]>(x) }""",
        limits.COLUMNS,
    ),
    "identity": ("(bool[1,2147483648] x) => (y) { y = EyeLike(x) }", limits.EYE_COLUMNS),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_model_past_a_limit_is_refused(name):
    model, limit = TOO_MUCH[name]
    model = parse(f"g {model}") if isinstance(model, str) else model
    with pytest.raises(errors.NotImplemented, match=f"past a limit.*{re.escape(limit.what)}"):
        InferenceSession(model.SerializeToString())


def test_a_size_past_a_limit_is_refused_in_a_run():
    model = parse("g (bool[n,m] x) => (y) { y = EyeLike(x) }")
    assert run(model, {"x": np.empty((0, 2**31 - 1), bool)})[0].shape == (0, 2**31 - 1)
    with pytest.raises(errors.NotImplemented, match="past a limit of onnxjit: 2147483648 columns"):
        run(model, {"x": np.empty((0, 2**31), bool)})


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            assert f"| {limit.most:,} | {limit.what} |" in page


def test_models_at_the_limits_run():
    np.testing.assert_array_equal(run(calls(limits.NESTING.most - 1, "y = next(x)"), X), [-X["x"]])
    [y] = run(growing_loops(limits.RESHAPING_LOOPS.most), {"x0": X["x"]})
    np.testing.assert_array_equal(y, np.tile(X["x"], 2))


def test_as_many_dynamic_axes_as_allowed():
    x = floats(*[1] * (limits.RANK.most - 1), 3)
    model = parse(f"g (float[{named_axes(x.ndim)}] x) => (y) {{ t = Transpose(x) y = Add(x, t) }}")
    np.testing.assert_array_equal(run(model, {"x": x})[0], x + x.T)


def test_a_function_that_calls_itself():
    with pytest.raises(errors.InvalidGraph, match="f0 calls itself"):
        run(calls(1, "a = local.f0(x) y = local.f0(a)"), X)


def test_subgraphs_that_protobuf_cannot_parse():
    model = parse("g () => (y) {}")
    graph = model.graph
    for _ in range(60):
        graph = graph.node.add(op_type="If").attribute.add(type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    with pytest.raises(errors.InvalidProtobuf, match="nests too deeply"):
        InferenceSession(model.SerializeToString())


def test_a_string_that_doubles():
    model = chain(60, "(string[1] s0) => (s60)", "s{next} = StringConcat(s{n}, s{n})")
    with pytest.raises(errors.NotImplemented, match=limits.STRING_LENGTH.what):
        run(model, {"s0": np.array(["ab"], object)})


def test_a_size_that_is_squared_again_and_again():
    model = chain(
        60,
        "(float[n] x, float[m] z) => (y)",
        "a{n} = Sub(s{n}, m)  s{next} = Mul(a{n}, a{n})",
        "s0 = Shape(x)  m = Shape(z)  y = ConstantOfShape(s60)",
    )
    assert run(model, {"x": floats(3), "z": floats(2)})[0].shape == (1,)


def test_hundreds_of_size_computations():
    model = chain(
        400,
        "(float[n] x, float[m] z) => (y) <int64[1] two = {2}>",
        "a{n} = Add(s{n}, m)  s{next} = Div(a{n}, two)",
        "s0 = Shape(x)  m = Shape(z)  y = ConstantOfShape(s400)",
    )
    assert run(model, {"x": floats(90), "z": floats(7)})[0].shape == (7,)


def test_many_inputs_that_broadcast_with_sizes_of_their_own():
    feed = {f"x{n}": floats(1 + n % 2 * 4) + n for n in range(24)}
    inputs = ", ".join(f"float[n{name}] {name}" for name in feed)
    [y] = run(parse(f"g ({inputs}) => (y) {{ y = Sum({', '.join(feed)}) }}"), feed)
    np.testing.assert_allclose(y, sum(feed.values()), 1e-6)


def test_a_deep_size_has_a_short_text():
    size = dims.symbol("n")
    for level in range(20):
        other = dims.symbol(f"m{level}")
        size = dims.maximum(size, other) + dims.minimum(size, other)
    assert str(size) == "min(...) + max(...)"
