"""The error bounds that `jit.elementary` states."""

import re

import numpy as np
import pytest
from native import Compiled, Input, f32

from onnxjit import tensor as T
from onnxjit.jit import elementary, trigonometry
from onnxjit.tensor.formulas import ON_ARRAYS

INFO = np.finfo(np.float32)


def between(low, high, step):
    """Every `step`th float from `low` to `high`, which are not negative."""
    return np.arange(*np.float32([low, high]).view(np.int32), step, np.int32).view(np.float32)


def on_both_sides(x):
    return np.concatenate([x, -x])


def compiled(name, target):
    code = Compiled(lambda x: T.apply(name, x), f32("n"), target=target)
    return lambda x: code.run(np.asarray(x, np.float32))[0]


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "log",
        "erf",
        "tanh",
        "sigmoid",
        "expm1",
        "log1p",
        "sin",
        "cos",
        "asin",
        "acos",
        "atan",
    ],
)
def test_the_stated_bound_holds(runnable_target, name):
    [bound] = re.findall(r"Within (\d+) ULP", (vars(elementary) | vars(trigonometry))[name].__doc__)
    x = on_both_sides(np.concatenate([between(0, np.inf, 40_009), between(2**-4, 90, 499)]))
    with np.errstate(all="ignore"):
        want = ON_ARRAYS[name](x.astype(np.float64))
    is_normal = (abs(want) >= 1.001 * INFO.tiny) & (abs(want) < INFO.max)
    got, want = compiled(name, runnable_target)(x)[is_normal], want[is_normal]
    assert (abs(got - want) / np.spacing(abs(want).astype(np.float32))).max() <= int(bound)


@pytest.mark.parametrize(("name", "saturation"), [("erf", 3.92), ("tanh", 9.02)])
def test_odd_functions_reach_exactly_one_and_never_pass_it(runnable_target, name, saturation):
    function = compiled(name, runnable_target)
    large = [
        between(saturation, 4 * saturation, 61),
        between(4 * saturation, np.inf, 9973),
        [np.inf],
    ]
    x = on_both_sides(np.concatenate(large))
    np.testing.assert_array_equal(function(x), np.sign(x))
    assert abs(function(on_both_sides(between(2, saturation, 61)))).max() <= 1
    np.testing.assert_array_equal(np.signbit(function([0.0, -0.0])), [False, True])


def test_the_edges_of_exp(runnable_target):
    exp = compiled("exp", runnable_target)
    assert np.all(exp(between(88.72284, np.inf, 997)) == np.inf)
    assert np.all(exp(-between(87.34, np.inf, 997)) == 0)
    np.testing.assert_allclose(exp([88.72283, -87.336]), [3.4027985e38, 1.1761366e-38], 1e-5)
    np.testing.assert_array_equal(exp([0, np.inf, -np.inf, np.nan]), [1, np.inf, 0, np.nan])


def test_the_edges_of_sigmoid(runnable_target):
    got = compiled("sigmoid", runnable_target)([-np.inf, -1e30, -89, 0, 18, 1e30, np.inf, np.nan])
    np.testing.assert_array_equal(got, [0, 0, 0, 0.5, 1, 1, 1, np.nan])


def test_erf_is_tighter_where_gelu_cancels(runnable_target):
    x = between(1.5, 4, 101)
    want = ON_ARRAYS["erf"](x)
    assert abs(compiled("erf", runnable_target)(x) - want).max() <= 2 * INFO.epsneg


def test_erf_plus_one(runnable_target):
    function = compiled("erfp1", runnable_target)
    x = on_both_sides(np.concatenate([between(0, 2**-6, 40_009), between(2**-6, 5, 499)]))
    errors = abs(function(x) - ON_ARRAYS["erfp1"](x))
    assert errors.max() <= 6e-7
    assert errors[x < -1.5].max() <= 1.3e-7
    edges = [-np.inf, -1e30, -4, 0, 4, 1e30, np.inf, np.nan]
    np.testing.assert_array_equal(function(edges), [0, 0, 0, 1, 2, 2, 2, np.nan])


def test_decay(runnable_target):
    decay = compiled("decay", runnable_target)
    x = -np.concatenate([between(0, 2**-4, 40_009), between(2**-4, 87, 499)])
    want = np.exp(x.astype(np.float64))
    allowed = 3 * np.spacing(want.astype(np.float32)) + want * np.spacing(-x)
    assert np.all(abs(decay(x) - want) <= allowed)
    np.testing.assert_array_equal(decay([0, -88, -1e30, -np.inf, np.nan]), [1, 0, 0, 0, np.nan])


def test_tanh_of_doubles(runnable_target):
    x = on_both_sides(np.geomspace(1e-12, 30, 100_001))
    [got] = Compiled(
        lambda x: T.apply("tanh", x), Input(("n",), T.F64), target=runnable_target
    ).run(x)
    assert (abs(got - np.tanh(x)) / np.spacing(abs(np.tanh(x)))).max() <= 5


def test_remainders_are_exact(runnable_target):
    x, y = np.random.default_rng(0).lognormal(0, 7, (2, 200_000)).astype(np.float32)
    x[::2], y[::3] = -np.float32(x[::2] // y[::2]) * y[::2], -y[::3]
    code = Compiled(lambda x, y: T.apply("rem", x, y), f32("n"), f32("n"), target=runnable_target)
    np.testing.assert_array_equal(code.run(x, y)[0].view(np.int32), np.fmod(x, y).view(np.int32))


def test_the_bound_and_the_edges_of_a_power(runnable_target):
    code = Compiled(T.power, f32("n", 1), f32("m"), target=runnable_target)
    x = np.concatenate([between(0, np.inf, 400_009)[1:], between(0.9, 1.1, 499)])[:, None]
    y = on_both_sides(np.float32([0, 1e-30, 0.3, 0.75, 1, 1.7, 2, 7.5, 30, 800, 1e7, 1e30]))
    edges = on_both_sides(np.float32([0, 0.5, 1, 2, 3, np.inf, np.nan]))
    for bases, exponents in ((x, y), (edges[:, None], edges)):
        with np.errstate(all="ignore"):
            want = np.power(bases, exponents, dtype=np.float64).astype(np.float32)
        np.testing.assert_array_max_ulp(*code.run(bases, exponents), want, 1)
