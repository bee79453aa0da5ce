"""Products and attention under `precision="bf16"`."""

from dataclasses import replace

import numpy as np
import pytest
from native import Compiled, assert_close, f32, sample, sweep, weights

from onnxjit import jit as k
from onnxjit import tensor as T
from onnxjit.jit import dots
from onnxjit.jit import target as targets
from onnxjit.tensor.core import node
from onnxjit.tensor.pointwise import Pointwise

ZEN4 = targets.NAMED["znver4"]


@pytest.fixture
def bfloat_target(monkeypatch):
    """This CPU, with the two instructions emulated if it lacks them."""
    host = targets.host()
    if host.has_fast_bfloats:
        return host
    if not host.has_masks:
        pytest.skip("every CPU with fast bfloat16 has masks")

    def dot(total, left, right):
        for half in (lambda x: x << 16, lambda x: x & -0x10000):
            total += half(left).view(k.F32) * half(right).view(k.F32)
        return total

    def narrow(x, kind):
        bits = x.view(k.U32)
        return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).to(k.U16)

    monkeypatch.setattr(dots, "dot_bfloats", dot)
    monkeypatch.setattr(dots, "_narrow", narrow)
    monkeypatch.setattr(k.Target, "has_fast_bfloats", True)
    # Under another name, it shares no routine with the real target.
    return replace(host, features=host.features | {"movbe"})


def rounded(array):
    return array.astype(T.BF16).astype(T.F32)


def test_rounding_is_to_the_nearest_and_ties_to_even(bfloat_target):
    def to_bfloat(x):
        return node(Pointwise("to_bfloat"), [x], x.shape, T.U16)

    near_ties = 1 + np.arange(-600, 601, dtype=T.F32) * 2**-10
    numbers = np.concatenate([near_ties, -near_ties, [0, np.inf, -np.inf, 3.4e38]], dtype=T.F32)
    Compiled(to_bfloat, f32("n"), target=bfloat_target).compare(numbers)


def test_a_product_multiplies_rounded_operands(bfloat_target):
    matrix = sample(np.random.default_rng(0), (101, 70))
    code = Compiled(
        lambda x: T.matmul(x, T.constant(matrix)),
        f32("m", 101),
        target=bfloat_target,
        precision="bf16",
    )
    assert code.program.data.size < matrix.nbytes
    for rows in (1, 2, 13):
        [x] = code.samples(m=rows)
        assert_close(code.run(x)[0], rounded(x) @ rounded(matrix))


def softmax(scores):
    return T.softmax(scores * 0.25, -1)


def causal(scores):
    rows, keys = (T.positions(scores.shape, axis) for axis in (-2, -1))
    return softmax(T.where(keys <= rows, scores, -np.inf))


def squared(scores):
    return scores * scores / (T.reduce("add", scores * scores, [-1]) + 1)


def attention(weigh, depth, **settings):
    def attend(queries, keys, values):
        return T.matmul(weigh(T.matmul(queries, T.move_axis(keys, -1, -2))), values)

    return Compiled(attend, f32(2, "m", depth), f32(2, "n", depth), f32(2, "n", 20), **settings)


@pytest.mark.parametrize("depth", [7, 64])
@pytest.mark.parametrize("weigh", [softmax, causal, squared])
def test_attention(bfloat_target, weigh, depth):
    """Its inputs are exact in bfloat16, so only the weights are rounded, each by 2⁻⁸ at most."""
    code = attention(weigh, depth, target=bfloat_target, precision="bf16")
    assert code.kernels == ["BfloatAttention"]
    for sizes in sweep(m=[1, 2, 50], n=[0, 1, 31, 32, 33, 385, 800]):
        arrays = [rounded(array) for array in code.samples(**sizes)]
        most = 2**-8 * np.abs(arrays[-1]).max(initial=0)
        code.compare(
            *arrays, agree=lambda *pair, most=most: np.testing.assert_allclose(*pair, 0, most)
        )


def test_a_nan_in_one_head_does_not_reach_the_odd_end_of_the_next(bfloat_target):
    code = attention(softmax, 7, target=bfloat_target, precision="bf16")
    arrays = code.samples(m=5, n=33)
    for array in arrays:
        array[0] = np.nan
    [result] = code.run(*arrays)
    assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


@pytest.mark.parametrize(("cpu", "precision"), [("znver4", "f32"), ("sapphirerapids", "bf16")])
def test_attention_stays_in_float32_unless_rounding_is_wanted_and_gains(cpu, precision):
    code = attention(softmax, 64, target=targets.NAMED[cpu], precision=precision)
    assert code.kernels == ["Attention"]


@pytest.mark.parametrize("width", [66, 72, 96, 101])
def test_rounding_calls_no_library(width):
    def layers(x):
        return T.matmul(T.tanh(T.matmul(x, weights(width, width))), weights(width, 20))

    programs = (
        Compiled(layers, f32("m", width), target=ZEN4, precision="bf16").program,
        attention(softmax, width, target=ZEN4, precision="bf16").program,
    )
    assert not [name for each in programs for name in each.code.imports if "bf" in name]
