"""A session convolves before it enlarges."""

import numpy as np
import pytest
from models import assert_same, floats, peer_answers
from rewriting import build, random_feed

import onnxjit
from onnxjit.graph.load import load
from onnxjit.optimize.pipeline import optimize_for_cpu

CONSTANTS = {
    "twice": np.float32([1, 1, 2, 2]),
    "odd": np.float32([1, 1, 2.5, 1.3]),
    "half": np.float32([1, 1, 0.5, 0.5]),
    "channels": np.float32([1, 2, 2, 2]),
    "space": np.int64([8, 12]),
    "channels_and_space": np.int64([12, 32, 8]),
    "roi": np.float32([0, 0, -0.5, 0, 1, 1, 1, 1]),
    "w": floats(5, 32, 1, 1),
    "w38": floats(5, 38, 1, 1),
    "w64": floats(5, 64, 1, 1),
    "w70": floats(5, 70, 1, 1),
    "w3x3": floats(5, 32, 3, 3),
    "grouped": floats(4, 16, 1, 1),
    "infinite": np.full((5, 32, 1, 1), np.inf, np.float32),
    "b": floats(5),
    "zero": np.float32(0),
}


def times_applied(body, opset=19):
    inputs = "float[n,32,4,6] x, float[n,32,2,3] tiny, float[n,3,8,12] large"
    model = build(f"m ({inputs}) => (float[?,?,?,?] y) {{ {body} }}", opset, **CONSTANTS)
    session = onnxjit.InferenceSession(model.SerializeToString())
    for seed in (0, 1):
        feed = random_feed(model, seed)
        assert_same(session.run(None, feed), peer_answers(model, feed), rtol=1e-4, atol=1e-4)
    return optimize_for_cpu(load(model.SerializeToString())).applied["ResizePushup"]


@pytest.mark.parametrize(
    "resize",
    [
        "up = Resize(x, , twice)",
        'up = Resize<mode="linear">(x, , odd)',
        'up = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , twice)',
        'up = Resize<mode="cubic", exclude_outside=1>(x, , twice)',
        "up = Resize<axes=[2, 3]>(x, , , space)",
        "up = Resize<axes=[3, 1, 2]>(x, , , channels_and_space)",
        """both = Shape<end=2>(x)
        sizes = Concat<axis=0>(both, space)
        up = Resize<mode="linear">(x, , , sizes)""",
    ],
)
def test_each_way_to_enlarge(resize):
    assert times_applied(f"{resize}\n y = Conv(up, w, b)") == 1


def test_the_old_upsample():
    assert times_applied('up = Upsample<mode="linear">(x, twice) y = Conv(up, w)', opset=9) == 1


@pytest.mark.parametrize(
    ("pieces", "weights"), [("large, up, large, far", "w70"), ("up, far", "w64")]
)
def test_pieces_of_a_join(pieces, weights):
    body = f"""up = Resize(x, , twice)
        far = Resize<mode="linear", axes=[2, 3]>(tiny, , , space)
        joined = Concat<axis=-3>({pieces})
        y = Conv(joined, {weights}, b)"""
    assert times_applied(body) == 1


@pytest.mark.parametrize(
    "body",
    [
        "up = Resize(x, , half) y = Conv(up, w)",
        "up = Resize(x, , channels) y = Conv(up, w64)",
        "up = Resize(x, , twice) y = Conv(up, w3x3)",
        "up = Resize(x, , twice) y = Conv<strides=[2, 1]>(up, w)",
        "up = Resize(x, , twice) y = Conv<pads=[1, 0, 0, 0]>(up, w, b)",
        "up = Resize(x, , twice) y = Conv<group=2>(up, grouped)",
        "up = Resize(x, , twice) y = Conv(up, infinite)",
        "up = Resize(x, , twice) z = Conv(up, w) y = Concat<axis=1>(z, up)",
        "up = Resize(x, , twice) joined = Concat<axis=2>(up, up) y = Conv(joined, w)",
        """up = Resize<coordinate_transformation_mode="tf_crop_and_resize", mode="linear",
            extrapolation_value=3.0>(x, roi, twice)
        y = Conv(up, w, b)""",
    ],
)
def test_where_it_must_not_apply(body):
    assert times_applied(body) == 0


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ("", "z = Conv(up, w)"),
        ("joined = Concat<axis=1>(large, up, large)", "z = Conv(joined, w38)"),
    ],
)
def test_a_resize_does_not_move_into_a_branch(outside, inside):
    body = f"""up = Resize(x, , twice)  {outside}
        peak = ReduceMax<keepdims=0>(x)  is_positive = Greater(peak, zero)
        y = If<then_branch=yes () => (float[?,?,?,?] z) {{ {inside} }},
            else_branch=no () => (float[?,?,?,?] v) {{ v = Identity(large) }}>(is_positive)"""
    assert times_applied(body) == 0
