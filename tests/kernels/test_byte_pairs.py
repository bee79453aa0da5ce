"""Weights as real models have them: mostly small, with a few that would saturate 16-bit sums."""

import numpy as np
import pytest
from native import Input

from onnxjit import tensor as T
from onnxjit.jit import target as targets
from onnxjit.kernels.byte_pairs import BytePairs


def mostly_small(spread, *shape):
    rng = np.random.default_rng(0)
    array = rng.normal(0, spread, shape).clip(-128, 127).astype(np.int8)
    array[..., -8:, 0], array[..., :8, -1] = 127, -128
    return array


def centered(codes):
    return T.center(codes, T.constant(0, codes.dtype))


def feeds(*shape):
    noise = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
    return [[np.full(shape, 255, np.uint8)], [noise], [noise[:1]], [noise[:2]]]


@pytest.mark.parametrize(("spread", "depth", "words"), [(8, 4200, 2), (8, 900, 1), (28, 800, 1)])
def test_products(check, spread, depth, words):
    array = mostly_small(spread, depth, 43)
    assert BytePairs.best_for(array, targets.NAMED["haswell"]).words == words
    compiled = check(
        lambda x: T.matmul(centered(x), centered(T.constant(array))),
        Input(("m", depth), T.U8),
        feeds=feeds(31, depth),
    )
    assert compiled.program.data.size < 2 * array.size or not compiled.target.has_masks


@pytest.mark.parametrize(("groups", "padding"), [(1, 0), (1, 1), (2, 1)])
def test_convolutions(check, groups, padding):
    array = mostly_small(8, 3, 3, 128, 48)
    settings = {
        "strides": [1, 2],
        "dilations": [1, 1],
        "before": [padding] * 2,
        "after": [padding] * 2,
    }

    def layer(x):
        return T.convolve(
            T.center(x, T.constant(251, T.U8)),
            centered(T.constant(array)),
            groups=groups,
            **settings,
        )

    check(layer, Input(("n", 5, 9, 128 * groups), T.U8), feeds=feeds(3, 5, 9, 128 * groups))
