"""Products of integers, and of compressed weights."""

import numpy as np
import pytest
from native import Input, f32, sample, sweep, weights

from onnxjit import tensor as T

ROWS = sweep(m=[0, 1, 2, 3, 7, 13, 50])


def codes(*shape, dtype=T.I8, below=None):
    array = sample(np.random.default_rng(shape), shape, dtype)
    return T.constant(array if below is None else array % below)


def dequantized(integers, zero_point, scale):
    return T.cast(T.center(integers, zero_point), T.F32) * scale


@pytest.mark.parametrize("left", [T.U8, T.I8], ids=str)
@pytest.mark.parametrize("right", [T.U8, T.I8], ids=str)
def test_integer_products_are_exact(check, left, right):

    def product(x, zero):
        zero_points = codes(37, dtype=right) if right == T.U8 else T.constant(0, right)
        return T.matmul(T.center(x, zero), T.center(codes(67, 37, dtype=right), zero_points))

    check(product, Input(("m", 67), left), Input((), left), sizes=ROWS)


def test_the_largest_products_do_not_saturate(check):
    def product(x):
        extremes = T.constant(np.resize(np.int8([-128, 127]), (4200, 16)))
        return T.matmul(T.center(x, T.constant(0, T.U8)), T.center(extremes, T.constant(0, T.I8)))

    check(product, Input((7, 4200), T.U8), feeds=[[np.full((7, 4200), 255, np.uint8)]])


@pytest.mark.parametrize(
    ("channels", "groups", "zero"), [(3, 1, 0), (16, 1, 9), (24, 24, 9), (6, 2, 0)]
)
def test_integer_convolution_pads_with_the_zero_point(check, channels, groups, zero):
    kernel = lambda: T.center(codes(3, 3, channels // groups, 24), T.constant(zero, T.I8))  # noqa: E731
    settings = {"strides": [1, 2], "dilations": [1, 1], "before": [1, 1], "after": [1, 1]}

    def layer(x, x_zero):
        return T.convolve(T.center(x, x_zero), kernel(), groups=groups, **settings)

    check(layer, Input((2, 4, "w", channels), T.U8), Input((), T.U8), sizes=sweep(w=[1, 5, 18]))


def test_dequantized_operands_are_multiplied_as_integers(check):
    def layer(x):
        right = dequantized(codes(70, 64), T.constant(0, T.I8), weights(70, 1))
        return T.matmul(dequantized(x, T.constant(100, T.U8), 0.1), T.permute(right, [1, 0]))

    code = check(layer, Input(("m", 64), T.U8), sizes=ROWS)
    assert code.program.data.size < 4 * 70 * 64


def test_a_scale_along_the_depth_stays_out_of_the_integer_kernel(check):
    def layer(x):
        right = dequantized(codes(64, 20), T.constant(0, T.I8), weights(64, 1))
        return T.matmul(dequantized(x, T.constant(100, T.U8), 0.1), right)

    check(layer, Input(("m", 64), T.U8), sizes=ROWS)


@pytest.mark.parametrize(
    ("levels", "block", "symmetric"), [(16, 32, True), (16, 16, False), (256, 256, False)]
)
def test_blocks_stay_packed(check, levels, block, symmetric):
    depth, columns, below = 1280, 91, levels if levels < 256 else None
    shape = columns, depth // block

    def layer(x):
        zero = T.constant(8, T.U8) if symmetric else codes(*shape, 1, dtype=T.U8, below=below)
        blocks = dequantized(
            codes(*shape, block, dtype=T.U8, below=below), zero, weights(*shape, 1)
        )
        return T.matmul(x, T.permute(T.reshape(blocks, [columns, depth]), [1, 0]))

    code = check(layer, f32("m", depth), sizes=ROWS)
    assert code.program.data.size < 1.2 * depth * columns


@pytest.mark.parametrize("dtype", [T.BF16, T.F16], ids=str)
def test_weights_that_fit_in_sixteen_bits(check, target, dtype):
    matrix = sample(np.random.default_rng(0), (900, 80)).astype(dtype).astype(np.float32)
    code = check(lambda x: T.matmul(x, T.constant(matrix)), f32("m", 900), sizes=ROWS)
    assert (code.program.data.size < matrix.nbytes) == (dtype == T.BF16 or target.widens_halves)
