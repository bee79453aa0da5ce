"""Shape arithmetic and the operators that move elements, with sizes that vary."""

import itertools

import numpy as np
import pytest
from harness import evaluate, run
from models import assert_same, floats, parse, peer_answers

from onnxjit import InferenceSession, dims, errors
from onnxjit import tensor as T
from onnxjit.ops.shapes import expand, reshape
from onnxjit.ops.slicing import slice_axes

INT64_MAX = 2**63 - 1


def session_of(text, opset=21):
    model = parse(text, opset)
    return model, InferenceSession(model.SerializeToString())


def assert_like_peer(text, *feeds, opset=21):
    model, session = session_of(text, opset)
    for feed in feeds:
        assert_same(session.run(None, feed), peer_answers(model, feed))


@pytest.mark.parametrize("speculate", [False, True])
def test_usual_shape_arithmetic_stays_polynomial(speculate):
    batch, length = dims.symbol("batch"), dims.symbol("length")
    with T.tracing(speculate=speculate) as scope:
        x = T.parameter("x", (batch, length, 384), T.F32)
        heads = reshape(x, T.from_sizes([0, length, -1, 32]))
        assert heads.shape == (batch, length, 12, 32)
        rows = reshape(x, T.from_sizes([-1, 384]))
        assert reshape(rows, T.from_sizes([batch, length, 384])) is x
        assert slice_axes(x, [0, 0], T.from_sizes([INT64_MAX, length])) is x
        wanted = T.from_sizes([batch, -1, 384])
        assert expand(x, T.where(T.equal(wanted, -1), 1, wanted)) is x
        assert not scope.checks


def test_slices_with_bounds_that_are_data():
    _, session = session_of("""g (float[n] x, int64[1] start, int64[1] end, int64[1] step) => (y) {
        y = Slice(x, start, end, "", step)
    }""")
    starts, ends = [-3, -1, 0, 2, 9, INT64_MAX], [-INT64_MAX - 1, -7, -2, 0, 3, INT64_MAX]
    for size, *bounds in itertools.product([0, 3, 6], starts, ends, [-2, -1, 1, 4, INT64_MAX]):
        x = floats(size)
        feed = {
            name: np.array([n]) for name, n in zip(("start", "end", "step"), bounds, strict=True)
        }
        assert_same(session.run(None, {"x": x, **feed}), [x[slice(*bounds)]])


@pytest.mark.parametrize(
    "bounds",
    [(1, -1, 1), (-4, INT64_MAX, 1), (0, 200, 3), (2, 10**9, 2), (-1, -INT64_MAX, -1), (4, 0, -2)],
)
def test_constant_slices_of_any_length(bounds):
    model = parse(
        """g (float[n] x) => (y)
    <int64[1] start = {{{}}}, int64[1] end = {{{}}}, int64[1] step = {{{}}}> {{
        y = Slice(x, start, end, "", step)
    }}""".format(*bounds)
    )
    for x in map(floats, [0, 1, 2, 5, 300]):
        assert_same(evaluate(model, {"x": x}), [x[slice(*bounds)]])


def test_reshape_to_a_shape_that_is_data():
    _, session = session_of("g (float[a, b, c] x, int64[3] shape) => (y) { y = Reshape(x, shape) }")
    x = floats(2, 3, 4)
    for asked, shape in [((0, -1, 2), (2, 6, 2)), ((-1, 0, 1), (8, 3, 1)), ((4, 6, 1), (4, 6, 1))]:
        assert_same(session.run(None, {"x": x, "shape": np.array(asked)}), [x.reshape(shape)])
    for asked in [(5, -1, 1), (-1, -1, 2), (-2, -3, 4), (2**40, 2**40, 2**40)]:
        with pytest.raises(errors.Error, match="Reshape"):
            session.run(None, {"x": x, "shape": np.array(asked)})


def test_a_computed_zero_copies_the_size():
    text = """g (float[a, b] x, float[c] like) => (y) <int64[1] rest = {-1}> {
        first = Shape(like)
        shape = Concat<axis=0>(first, rest)
        y = Reshape(x, shape)
    }"""
    assert_like_peer(text, *({"x": floats(3, 4), "like": floats(n)} for n in (2, 0)))


def test_expand_tile_and_range_by_data():
    text = """g (float[n, 1] x, int64[2] counts, int64 limit, int64 step) => (wide, tiled, steps)
    <int64 start = {3}> {
        wide = Expand(x, counts)
        tiled = Tile(x, counts)
        steps = Range(start, limit, step)
    }"""
    cases = [(3, [1, 4], 10, 3), (1, [2, 0], -5, -2), (2, [2, 1], 0, 1)]
    feeds = [
        {
            "x": floats(n, 1),
            "counts": np.array(counts),
            "limit": np.array(end),
            "step": np.array(by),
        }
        for n, counts, end, by in cases
    ]
    assert_like_peer(text, *feeds)


def test_attributes_of_old_opsets():
    text = """g (float[n, 6] x) => (sliced, left, right, padded, squeezed, clipped, top, where) {
        sliced = Slice<starts=[1], ends=[-1], axes=[1]>(x)
        left, right = Split<axis=1, split=[2, 4]>(x)
        padded = Pad<pads=[1, 0, 0, -2], value=1.5>(x)
        grown = Unsqueeze<axes=[0, 3]>(x)
        squeezed = Squeeze<axes=[3]>(grown)
        clipped = Clip<min=-0.5>(x)
        top, where = TopK<k=2>(x)
    }"""
    assert_like_peer(text, {"x": floats(3, 6)}, {"x": floats(1, 6)}, opset=7)


def test_an_uneven_split_of_any_length():
    text = "g (float[n] x) => (a, b, c) { a, b, c = Split<num_outputs=3>(x) }"
    assert_like_peer(text, {"x": floats(6)}, {"x": floats(7)}, {"x": floats(8)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_and_cropping(mode):
    _, session = session_of(f"""g (float[n, m] x, int64[2] pads) => (y) <int64[1] axes = {{-1}}> {{
        y = Pad<mode="{mode}">(x, pads, "", axes)
    }}""")
    for size, before, after in [(5, 2, 3), (5, -1, 2), (5, 3, -2), (3, 9, 7), (1, 2, 2), (4, 0, 0)]:
        x = floats(2, size)
        kept = x[:, max(-before, 0) : size - max(-after, 0)]
        want = np.pad(kept, [(0, 0), (max(before, 0), max(after, 0))], mode)
        assert_same(session.run(None, {"x": x, "pads": np.array([before, after])}), [want])
    with pytest.raises(errors.Error, match="Pad"):
        session.run(None, {"x": floats(2, 3), "pads": np.array([-2, -2])})


def test_images_of_any_size():
    text = """g (float[n, 4, h, w] x) => (deep, flat, centre, lower) <int64[2] size = {3, 5}> {
        deep = SpaceToDepth<blocksize=2>(x)
        flat = DepthToSpace<blocksize=2, mode="CRD">(x)
        centre = CenterCropPad<axes=[2, 3]>(x, size)
        lower = Trilu<upper=0>(x)
    }"""
    assert_like_peer(text, {"x": floats(1, 4, 6, 2)}, {"x": floats(2, 4, 2, 8)})


@pytest.mark.parametrize(
    ("node", "values", "message"),
    [
        ("Expand(x, v)", [3, 3], "cannot broadcast"),
        ("Tile(x, v)", [1, -1], "cannot be negative"),
        ("ConstantOfShape(v)", [2, -3], "cannot be negative"),
        ("Unsqueeze(x, v)", [1, 1], "repeat"),
        ("Squeeze(x, v)", [0, 1], "cannot squeeze"),
        ('Slice(x, v, v, "", v)', [1, 0], "step cannot be 0"),
        ("Gather(x, v)", [0, 2], "index 2 is out of range"),
        ("GatherND(x, v)", [0, -4], "index -4 is out of range"),
    ],
)
def test_bad_sizes_are_explained(node, values, message):
    model = parse(f"g (float[n, 3] x, int64[2] v) => (y) {{ y = {node} }}")
    with pytest.raises(errors.Error, match=message):
        run(model, {"x": floats(2, 3), "v": np.array(values)})
