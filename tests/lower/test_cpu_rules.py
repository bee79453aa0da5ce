"""Rewrites of primitives: where each applies, where it must not, and that answers stay the same."""

import math
from functools import partial

import numpy as np
import pytest
from native import Compiled, Input, f32, weights

from onnxjit import tensor as T
from onnxjit.lower.rules.algebra import compute_on_the_table, flatten_channels_last
from onnxjit.lower.rules.approximations import (
    divide_by_multiplying,
    erf_plus_one,
    exp_below_a_peak,
    only_approximated,
)
from onnxjit.lower.rules.groups import untranspose_groups, work_by_channel
from onnxjit.lower.rules.reductions import reduce_rows_first
from onnxjit.lower.rules.requantize import fold_output_scale
from onnxjit.tensor import traversal


def applications(rule, code):
    """How many of the tensors that `code` was compiled from the rule replaces."""
    replacements = []

    def counted(tensor, sources):
        replacements.append(None if tensor.is_fixed else rule(tensor, sources))
        return replacements[-1]

    with T.tracing():
        traversal.rewrite(code.block, counted)
    return sum(new is not None for new in replacements)


def checked(function, *inputs, **sizes):
    code = Compiled(function, *inputs)
    code.compare(*code.samples(**sizes))
    return code


def multiplications_for_divisions(code):
    return applications(partial(divide_by_multiplying, only_approximated(code.block)), code)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: T.erf(x / 3),
        lambda x: T.sigmoid(T.permute(x / 3, [1, 0]) * 2 + 1),
        lambda x: T.softmax(T.where(x > -1, x / 3, -9), -1),
    ],
)
def test_a_division_that_is_only_approximated_multiplies(function):
    assert multiplications_for_divisions(checked(function, f32(5, "n"), n=19)) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / 3,
        lambda x: [T.exp(x / 3), x / 3],
        lambda x: T.exp(x / 3) + x / 3,
        lambda x: T.exp(T.floor(x / 3)),
        lambda x: T.exp(T.where(x / 3 < 1, x, 0)),
        lambda x: T.tanh(x / 0),
        lambda x: T.tanh(x / 1e-40),
        lambda x: T.tanh(x / 3e38),
        lambda x: T.tanh(x / weights(19)),
        lambda x: T.tanh(T.cast(x, T.F64) / 3),
    ],
)
def test_other_divisions_stay(function):
    assert multiplications_for_divisions(checked(function, f32(5, 19))) == 0


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: x * 0.5 * (T.erf(x / 1.414) + 1), 1),
        (lambda x: 1 + T.erf(x), 1),
        (lambda x: T.erf(x) + T.constant(np.ones((1, 1, 1), np.float32)), 1),
        (lambda x: T.erf(x) + 1e-9, 0),
        (lambda x: T.erf(x) + weights(19), 0),
        (lambda x: T.erf(x) - 1, 0),
        (lambda x: T.tanh(x) + 1, 0),
        (lambda x: T.erf(T.cast(x, T.F64)) + 1, 0),
    ],
)
def test_only_erf_plus_one_is_approximated_as_a_whole(function, count):
    assert applications(erf_plus_one, checked(function, f32(5, 19))) == count


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: T.softmax(x, 0), 1),
        (lambda x: T.exp(x - T.reduce("max", x, [0, 1])), 1),
        (lambda x: T.exp(x - T.reduce("min", x, [1])), 0),
        (lambda x: T.exp(T.reduce("max", x, [1]) - x), 0),
        (lambda x: T.exp(x - T.reduce("max", x * 0.5, [1])), 0),
        (lambda x: T.softmax(T.cast(x, T.F64), 0), 0),
    ],
)
def test_only_what_lies_below_its_own_peak_decays(function, count):
    assert applications(exp_below_a_peak, checked(function, f32(5, 19))) == count


def test_a_division_that_stays_is_exact():
    multiples = np.arange(1000, dtype=np.float32) * np.float32(41)
    [quotients] = Compiled(lambda x: T.floor(x / 41), f32("n")).run(multiples)
    np.testing.assert_array_equal(quotients, np.arange(1000))


def grouped(x, *shape):
    return T.reshape(x, [x.shape[0], *shape, x.shape[2] * x.shape[3]])


def normalized(y, axes):
    centered = y - T.mean(y, axes)
    return centered / T.sqrt(T.mean(centered * centered, axes) + 1e-5)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: T.reduce("max", grouped(x, 3, 4), [2, 3]), 1),
        (lambda x: grouped(x, 3, 4) * weights(3, 1, 1), 1),
        (lambda x: grouped(x, 3, 4) * weights(3, 4, 1), 1),
        (lambda x: grouped(x, 3, 4) * weights(4, 1), 1),
        (lambda x: grouped(x, 3, 4) + grouped(-x, 3, 4), 1),
        (lambda x: normalized(grouped(x, 3, 4), [2, 3]), 5),
        (lambda x: normalized(T.reshape(x, [x.shape[0], 3, 80]), [2]) * weights(3, 1), 6),
        (lambda x: T.reduce("add", grouped(x, 3, 4), [3]), 0),
        (lambda x: T.reduce("add", grouped(x, 3, 4), [1, 2, 3]), 0),
        (lambda x: grouped(x, 3, 4) * weights(20), 0),
        (lambda x: T.reshape(x, [x.shape[0], 3, 80]) * weights(80), 0),
        (lambda x: grouped(x, 3, 4) + weights(2, 1, 1, 1, 1), 0),
        (lambda x: normalized(grouped(x, 12), [2]), 0),
        (lambda x: normalized(T.reshape(x, [x.shape[0], 5, 48]), [2]), 0),
    ],
)
def test_work_on_groups_is_done_by_channel(function, count):
    assert applications(work_by_channel, checked(function, f32("b", 12, 4, 5), b=2)) == count


@pytest.mark.parametrize(
    ("groups", "work", "count"),
    [(3, lambda y: abs(y) * 3, 3), (3, lambda y: y * weights(3), 0), (12, abs, 0)],
)
def test_transposes_around_work_on_groups_cancel(groups, work, count):
    def layer(x):
        y = T.reshape(x, [x.shape[0], groups, 240 // groups])
        return T.permute(work(T.permute(y, [0, 2, 1])), [0, 2, 1])

    assert applications(untranspose_groups, checked(layer, f32("b", 12, 4, 5), b=2)) == count


@pytest.mark.parametrize("name", ["add", "max"])
@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [
        ((2, 128, 32), [1, 2], 1),
        ((64, 3, 70), [0, 2], 1),
        ((2, 127, 32), [1, 2], 0),
        ((2, 200, 31), [1, 2], 0),
        ((2, 3, 5000), [2], 0),
    ],
)
def test_a_long_reduction_does_its_rows_first(name, shape, axes, count):
    code = checked(lambda x: T.reduce(name, x, axes), f32(*shape))
    assert applications(reduce_rows_first, code) == count


def test_rows_come_first_even_if_there_are_none():
    code = checked(lambda x: T.reduce("add", x, [0, 1]), f32("m", "n"), m=0, n=5)
    code.compare(*code.samples(m=5, n=0))
    assert applications(reduce_rows_first, code) == 1


def integer_sums(x):
    return T.matmul(T.cast(x, T.I32), T.cast(weights(16, 8, dtype=T.I8), T.I32))


def real_sums(x):
    return T.cast(integer_sums(x), T.F32)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: real_sums(x) * weights(8) / 0.3, 1),
        (lambda x: (real_sums(x) * 0.01 + weights(8)) / 0.3, 1),
        (lambda x: T.permute(real_sums(x) * weights(8), [1, 0]) / 0.3, 1),
        (lambda x: T.cast(integer_sums(x) - 7, T.F32) * 0.01 / 0.3, 1),
        (lambda x: real_sums(x) * 0.01 / weights(8), 0),
        (lambda x: real_sums(x) * real_sums(x) / 0.3, 0),
        (lambda x: T.maximum(real_sums(x) * 0.01, 1) / 0.3, 0),
        (lambda x: T.cast(x, T.F32) * 0.01 / 0.3, 0),
        (lambda x: T.matmul(T.cast(x, T.F32), weights(16, 8)) * 0.01 / 0.3, 0),
    ],
)
def test_an_output_scale_is_folded_into_that_of_integer_sums(function, count):
    code = checked(function, Input(("m", 16), T.U8), m=5)
    assert applications(fold_output_scale, code) == count


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda pick, ids: T.tanh(pick(10, 8) * weights(8) + 1), 3),
        (lambda pick, ids: pick(10, 8) + T.take(weights(10, 8) * 2, ids, 0), 1),
        (lambda pick, ids: T.cast(T.take(weights(10, 8, dtype=T.I8), ids, 0), T.F32), 1),
        (lambda pick, ids: pick(10, 8) + T.take(weights(10, 8), -1 - ids, 0), 0),
        (lambda pick, ids: pick(10, 8) + pick(12, 8), 0),
        (lambda pick, ids: pick(10, 8) * weights(8, 1), 0),
        (lambda pick, ids: pick(10, 8) * weights(8, 8), 0),
        (lambda pick, ids: pick(10, 8) * T.cast(ids, T.F32), 0),
        (lambda pick, ids: pick(10, 1) * weights(8), 0),
        (lambda pick, ids: pick(10, 8) > 0, 0),
        (lambda pick, ids: T.tanh(pick(5000, 8)), 0),
    ],
)
def test_work_on_picked_rows_is_done_on_a_small_table(function, count):
    def on_rows(ids):
        return function(lambda *shape: T.take(weights(*shape), ids, 0), ids)

    code = Compiled(on_rows, Input((8,), T.I64))
    code.compare(np.int64([0, 9, -1, -10, 3, 3, 7, 1]))
    assert applications(compute_on_the_table, code) == count


def three_heads(x, columns=32, end=lambda y: y):
    layers = (
        T.matmul(x, weights(24, columns)) + weights(columns),
        T.matmul(x, weights(24, columns) * 2),
        weights(columns) * 3 + T.matmul(x, weights(24, columns) * 3),
    )
    q, k, v = (
        T.permute(T.reshape(end(y), [x.shape[0], 4, columns // 4]), [1, 0, 2]) for y in layers
    )
    return T.matmul(T.softmax(T.matmul(q, T.permute(k, [0, 2, 1])) / 999, -1), v)


@pytest.mark.parametrize(
    ("settings", "products"), [({}, 1), ({"columns": 260}, 3), ({"end": T.tanh}, 3)]
)
def test_narrow_products_of_one_input_merge_unless_they_have_epilogues(settings, products):
    code = checked(partial(three_heads, **settings), f32("m", 24), m=19)
    assert code.kernels == [*["Gemm"] * products, "Attention"]


def test_products_of_different_inputs_do_not_merge():
    def apart(x, y):
        return [T.permute(T.matmul(z, weights(24, 32)), [1, 0]) for z in (x, y)]

    assert checked(apart, f32(5, 24), f32(5, 24)).kernels.count("Gemm") == 2


def test_moving_axes_of_size_one_leaves_a_single_reshape():
    with T.tracing():
        x = T.parameter("x", [2, 12, 20], T.F32)
        column = T.permute(T.reshape(x, [2, 1, 240]), [0, 2, 1])
        assert column.sources == (x,)
        assert T.reshape(T.permute(T.exp(column), [0, 2, 1]), x.shape).sources == (T.exp(column),)
        assert T.permute(T.reshape(x, [2, 2, 120]), [0, 2, 1]).sources != (x,)


@pytest.mark.parametrize(("pixels", "kernels"), [(2000, 2), (20, 1)])
def test_a_long_reduction_is_not_part_of_a_short_one(pixels, kernels):
    def function(x):
        return T.reduce("add", T.reshape(T.reduce("add", x, [0]), [32, 2]), [1])

    assert len(checked(function, f32(pixels, 64)).kernels) == kernels


def pooled_features(x):
    """[n, 20, 3, 4], as ONNX has them."""
    same = {"strides": [1, 1], "dilations": [1, 1], "before": [1, 1], "after": [1, 1]}
    images = T.permute(T.convolve(x, weights(3, 3, 2, 20), **same), [0, 3, 1, 2])
    return T.reduce("max", T.reshape(images, (x.shape[0], 20, 3, 2, 4, 2)), [3, 5], keepdims=False)


@pytest.mark.parametrize(
    ("features", "rows", "columns", "count"),
    [
        (pooled_features, 1, 10, 1),
        (lambda x: T.reshape(abs(pooled_features(x)), (x.shape[0], 20, 12)), 1, 10, 1),
        (pooled_features, 1, 1025, 0),
        (pooled_features, 20, 10, 0),
        (lambda x: T.permute(pooled_features(x), [0, 2, 3, 1]), 1, 10, 0),
        (lambda x: x, 1, 10, 0),
    ],
)
def test_a_classifier_reads_its_images_as_they_lie(features, rows, columns, count):
    def classify(x):
        images = features(x)
        depth = math.prod(images.shape[1:]) // rows
        return T.matmul(T.reshape(images, (x.shape[0] * rows, depth)), weights(depth, columns))

    code = checked(classify, f32("n", 6, 8, 2), n=3)
    assert applications(flatten_channels_last, code) == count
