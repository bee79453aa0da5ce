"""Contractions that are replaced with cheaper work, and those that must not be."""

import numpy as np
import pytest
from native import Compiled, Input, f32, sample, weights

from onnxjit import tensor as T

TABLE = sample(np.random.default_rng(0), (40, 24))
LABELS = np.float32([0, 39, 40, -1, 2.5, 7, np.nan, 1e30])


def one_hot_product(table, classes):
    def product(labels):
        hot = T.equal(T.unsqueeze(labels, 1), T.constant(classes, T.F32))
        return T.matmul(T.cast(hot, T.F32), T.constant(table))

    code = Compiled(product, f32("n"))
    code.compare(LABELS)
    return code.kernels


def test_a_one_hot_product_is_a_gather():
    assert "Gemm" not in one_hot_product(TABLE, np.arange(40))


def test_unless_classes_repeat_or_the_table_is_not_finite():
    assert "Gemm" in one_hot_product(TABLE, np.arange(40) // 2)
    assert "Gemm" in one_hot_product(np.where(TABLE > 3, np.inf, TABLE), np.arange(40))


@pytest.mark.parametrize(("columns", "kernel"), [(1, "Nest"), (2, "Nest"), (3, "Gemm")])
def test_few_columns_are_sums_along_the_depth(columns, kernel):
    def layers(x):
        settings = {"strides": [2], "dilations": [1], "before": [3], "after": [2]}
        return T.matmul(x, weights(40, columns)), T.convolve(x, weights(7, 40, columns), **settings)

    code = Compiled(layers, f32(2, "n", 40))
    assert set(code.families) == {kernel}
    for length in (2, 21):
        code.compare(*code.samples(n=length))


@pytest.mark.parametrize(
    ("table_is_left", "vectors", "is_routed"),
    [(True, 1, True), (False, 1, True), (True, 3, False), (False, 3, False)],
)
def test_matrices_picked_for_single_vectors_stay_in_their_table(table_is_left, vectors, is_routed):
    def experts(x, choices):
        picked = T.take(weights(5, 40, 40), choices, 0)
        return T.matmul(picked, T.move_axis(x, -1, -2)) if table_is_left else T.matmul(x, picked)

    code = Compiled(experts, f32("n", 2, vectors, 40), Input(("n", 2), T.I64))
    assert ("RoutedGemm" in code.kernels) == is_routed
    for count in (0, 1, 30):
        x, choices = code.samples(n=count)
        code.compare(x, choices % 10 - 5)
