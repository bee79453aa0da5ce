"""Depthwise convolutions that compute their own input."""

import pytest
from native import Compiled, f32, sweep, weights

from onnxjit import tensor as T
from onnxjit.kernels import fed_depthwise

IMAGES = f32("b", "h", "w", 16)


def convolve(x, kernel, stride=1, dilation=1, pad=0, groups=1):
    settings = {"strides": [stride] * 2, "dilations": [dilation] * 2, "groups": groups}
    return T.convolve(x, kernel, before=[pad] * 2, after=[pad] * 2, **settings)


def expand(x):
    return T.maximum(convolve(x, weights(1, 1, 16, 44)) + weights(44), 0)


def depthwise(x, taps=3, **settings):
    return convolve(x, weights(taps, taps, 1, 44), groups=44, **settings) + weights(44)


@pytest.mark.parametrize(
    "settings",
    [{"pad": 1}, {"pad": 1, "stride": 2}, {"pad": 5, "taps": 5, "dilation": 2}, {"stride": 4}],
    ids=str,
)
def test_windows(check, monkeypatch, settings):
    monkeypatch.setattr(fed_depthwise, "CACHED_BYTES", 1 << 10)
    monkeypatch.setattr(fed_depthwise, "_WINDOW_BYTES", 16 << 10)
    sizes = [*sweep(b=[1, 3], h=[3, 17, 130], w=[3, 13]), {"b": 2, "h": 45, "w": 101}]
    code = check(lambda x: depthwise(expand(x), **settings), IMAGES, sizes=sizes)
    assert code.families == ["Gemm", "FedDepthwise"]


def test_a_shallow_feeder(check):
    def block(x):
        expanded = T.maximum(convolve(x, weights(1, 1, 16, 96)), 0)
        return convolve(expanded, weights(3, 3, 1, 96), pad=1, groups=96)

    code = check(block, IMAGES, sizes=sweep(b=[1], h=[3, 90], w=[1, 53]))
    assert code.kernels == ["ShallowGemm", "FedDepthwise"]


def test_a_large_image_with_a_strided_feeder(check):
    def block(x):
        return depthwise(convolve(x, weights(4, 4, 16, 44), stride=2, pad=1), pad=1)

    sizes = sweep(b=[0, 1], h=[9, 330], w=[199])
    assert check(block, IMAGES, sizes=sizes).kernels == ["Gemm", "FedDepthwise"]


@pytest.mark.parametrize(
    "block",
    [
        lambda x: depthwise(x, pad=1) + x,
        lambda x: [depthwise(x), x],
        lambda x: [depthwise(x), T.reduce("add", x, [1])],
        lambda x: depthwise(T.permute(x, [0, 2, 1, 3])),
    ],
    ids=["residual", "output", "second reader", "transposed"],
)
def test_an_input_that_must_be_whole(block):
    assert "FedDepthwise" not in Compiled(lambda x: block(expand(x)), IMAGES).kernels


def test_a_small_image_is_left_alone():
    code = Compiled(lambda x: depthwise(expand(x)), f32("b", 28, 28, 16))
    assert code.families == ["Gemm", "Depthwise"]
