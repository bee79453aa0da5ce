"""Minimal filtering: its edges, its accuracy, and values that are not finite."""

import numpy as np
import pytest
from native import Compiled, Input, f32, sample, sweep, weights

from onnxjit import tensor as T
from onnxjit.kernels.minimal_filter import MinimalFilter


def convolve(x, kernel, dilation=1, pad=None, stride=1, groups=1):
    axes = kernel.rank - 2
    pads = [(n - 1) * dilation // 2 if pad is None else pad for n in kernel.shape[:-2]]
    settings = {"strides": [stride] * axes, "dilations": [dilation] * axes}
    return T.convolve(x, kernel, before=pads, after=pads, groups=groups, **settings)


@pytest.mark.parametrize("taps", range(1, 10))
def test_the_matrices_compute_a_correlation(taps):
    rng = np.random.default_rng(taps)
    for f in MinimalFilter.all_for(taps):
        x, w = rng.standard_normal(f.points), rng.standard_normal(taps)
        got = f.output_matrix @ ((f.input_matrix @ x) * (f.weight_matrix @ w))
        np.testing.assert_allclose(got, np.correlate(x, w), atol=1e-9)


@pytest.mark.parametrize(("channels", "filters", "dilation"), [(64, 64, 1), (50, 70, 2)])
def test_two_axes(check, channels, filters, dilation):
    def layer(x):
        y = convolve(T.maximum(x, 0), weights(3, 3, channels, filters), dilation)
        return y + weights(filters)

    sizes = [*sweep(b=[1], h=[1, 4, 5], w=[1, 6, 7, 13]), {"b": 2, "h": 23, "w": 30}]
    sizes.append({"b": 0, "h": 3, "w": 3})
    assert check(layer, f32("b", "h", "w", channels), sizes=sizes).kernels == ["Winograd"]


@pytest.mark.parametrize(("groups", "channels", "filters"), [(3, 64, 64), (2, 50, 70)])
def test_groups(check, groups, channels, filters):
    def layer(x):
        kernel = weights(3, 3, channels, groups * filters)
        return convolve(x, kernel, groups=groups) + weights(groups * filters)

    shapes = [(1, 1, 1), (2, 23, 14), (0, 3, 3), (1, 9, 9)]
    feeds = [[sample(np.random.default_rng(0), (*shape, groups * channels))] for shape in shapes]
    feeds[-1][0][0, 4, 4, -1] = np.nan
    assert check(layer, f32("b", "h", "w", groups * channels), feeds=feeds).kernels == ["Winograd"]


def test_groups_of_bytes_are_exact(check):
    def layer(x):
        kernel = T.center(weights(3, 3, 64, 128, dtype=T.I8), T.constant(0, T.I8))
        return convolve(T.center(x, T.constant(7, T.U8)), kernel, groups=2)

    check(layer, Input((2, 30, 29, 128), T.U8))


@pytest.mark.parametrize(("taps", "dilation", "pad"), [(3, 1, 0), (5, 6, None), (7, 3, None)])
def test_one_axis(check, taps, dilation, pad):
    def layer(x):
        return convolve(x, weights(taps, 48, 48), dilation, pad) * 2

    sizes = sweep(b=[1, 2], n=[3, 7, 8, 9, 24, 25, 401])
    assert check(layer, f32("b", "n", 48), sizes=sizes).kernels == ["Winograd"]


@pytest.mark.parametrize(("taps", "pad"), [(2, 1), (3, 5)])
def test_more_padding_than_the_filter_needs(check, taps, pad):
    def layer(x, gain):
        return convolve(x * gain, weights(taps, 96, 192), pad=pad) + weights(192)

    sizes = sweep(b=[1, 2], n=[0, 1, 7, 100])
    code = check(layer, f32("b", "n", 96), f32("b", "n", 1), sizes=sizes)
    assert code.kernels[-1] == "Winograd"


@pytest.mark.parametrize(
    ("taps", "dilation", "pad"), [(11, 1, None), (11, 5, None), (9, 2, 0), (15, 1, 3)]
)
def test_a_long_filter_is_split(check, taps, dilation, pad):
    def layer(x):
        return convolve(x, weights(taps, 96, 96), dilation, pad) + weights(96)

    sizes = sweep(b=[1, 2], n=[17, 18, 60, 401] if pad is not None else [1, 2, 7, 26, 401])
    assert check(layer, f32("b", "n", 96), sizes=sizes).kernels == ["Winograd"] * -(-taps // 6)


def test_a_long_strided_filter_is_not_split():
    code = Compiled(lambda x: convolve(x, weights(11, 96, 96), stride=2), f32(1, "n", 96))
    assert code.kernels == ["Gemm"]


@pytest.mark.parametrize(("stride", "channels"), [(2, 64), (1, 11)])
def test_where_it_must_not_be_used(stride, channels):
    kernel = np.ones((3, 3, channels, 64), np.float32)
    code = Compiled(
        lambda x: convolve(x, T.constant(kernel), stride=stride), f32(1, "h", "w", channels)
    )
    assert code.kernels in (["Gemm"], ["ShallowGemm"])


def test_nan_and_infinity_reach_only_their_own_outputs(check):
    x = sample(np.random.default_rng(0), (2, 13, 13, 64))
    x[0, 0, 0, 3], x[0, 6, 7, 63], x[1, 12, 5, 0] = np.nan, np.inf, -np.inf
    code = check(lambda x: convolve(x, weights(3, 3, 64, 40)), f32(2, "h", "w", 64), feeds=[[x]])
    assert code.kernels == ["Winograd"]


def test_the_error_stays_small_when_channels_differ_in_scale():
    rng = np.random.default_rng(1)
    scales = np.float32(10) ** rng.integers(-6, 7, 64).astype(np.float32)
    kernel = sample(rng, (3, 3, 64, 64)) / scales[:, None] * scales
    code = Compiled(lambda x: convolve(x, T.constant(kernel)), f32(1, 48, 48, 64))
    x = (sample(rng, (1, 48, 48, 64)) + 3) * scales
    [got], [want] = code.run(x), code.evaluate(x)
    assert code.kernels == ["Winograd"]
    assert np.linalg.norm((got - want) / scales) < 4e-6 * np.linalg.norm(want / scales)


def _convolve_codes(kernel, dilation=1):
    def layer(x, zero):
        centered = T.center(T.constant(kernel), T.constant(0, T.I8))
        return convolve(T.center(x, zero), centered, dilation)

    return layer


@pytest.mark.parametrize(
    ("window", "channels", "dilation"),
    [((3, 3), 64, 1), ((3, 3), 50, 2), ((3,), 96, 1), ((5,), 96, 3)],
)
def test_integers_are_exact(check, target, window, channels, dilation):
    kernel = sample(np.random.default_rng(0), (*window, channels, 70), T.I8)
    image = Input((2, *"hw"[-len(window) :], channels), T.U8)
    sizes = sweep(h=[1, 9], w=[1, 6, 13])
    code = check(_convolve_codes(kernel, dilation), image, Input((), T.U8), sizes=sizes)
    if len(window) == 2:
        assert ("Winograd" in code.kernels) == (target.byte_factor is None)


@pytest.mark.parametrize("channels", [112, 120])
def test_integers_at_their_extremes(check, channels):
    """The second's sums are too large for the larger filter."""
    rng = np.random.default_rng(0)
    kernel = rng.choice(np.array([-128, 127], T.I8), (3, 3, channels, 32))
    kernel[..., 0], kernel[..., 1] = -128, 127
    stripes = np.array([255, 0, 0, 255], T.U8)[np.arange(12) % 4]
    patterns = np.full((12, 12), 255), stripes[:, None] ^ stripes, rng.choice([0, 255], (12, 12))
    images = np.stack(patterns).astype(T.U8)[..., None].repeat(channels, -1)
    feeds = [[images, np.array(zero, T.U8)] for zero in (0, 255)]
    check(
        _convolve_codes(kernel), Input((3, "h", "w", channels), T.U8), Input((), T.U8), feeds=feeds
    )
