"""Products of little depth, whose epilogues take the sums from the registers."""

import numpy as np
import pytest
from native import Compiled, f32, sweep, weights

from onnxjit import tensor as T

COLUMNS = 192
"""A whole number of panels on every target."""


def test_every_height_of_the_last_tile(check):
    def layer(x):
        return T.clip(T.matmul(x, weights(19, COLUMNS)) + weights(COLUMNS), 0, 6)

    sizes = sweep(n=[0, 1, 2, 3, 4, 5, 7, 11, 13, 25, 100], m=[1, 3])
    assert check(layer, f32(1, "n", "m", 19), sizes=sizes).kernels == ["ShallowGemm"]


@pytest.mark.parametrize("columns", [3, 6, 7, 10, 21, 28, 50, 77])
def test_a_last_panel_that_is_not_full(check, target, columns):
    def layer(x, y):
        return T.matmul(x, weights(9, columns)) + weights(columns) + y

    code = check(layer, f32(197, 9), f32(197, columns))
    assert code.kernels == ["ShallowGemm" if target.has_masks else "Gemm"]


def test_a_result_that_replaces_its_residual_adds_it_once(check):
    def residual(x, y):
        kept = T.softmax(y, -1)
        return T.softmax(T.matmul(x, weights(7, COLUMNS)) + kept, -1)

    assert "ShallowGemm" in check(residual, f32(193, 7), f32(193, COLUMNS)).kernels


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (2, 1)])
def test_taps_and_groups(check, groups, stride):
    def layer(x):
        filters = weights(3, 3, 10 // groups, groups * COLUMNS)
        sides = {"before": [1, 1], "after": [1, 1], "dilations": [1, 1]}
        return T.convolve(x, filters, strides=[stride] * 2, groups=groups, **sides)

    code = check(layer, f32("b", 31, 29, 10), sizes=sweep(b=[0, 1, 2]))
    assert code.kernels[-1] == "ShallowGemm"


def test_a_prologue_and_a_transposed_result(check):
    def layer(x, gate):
        return T.permute(T.matmul(x * gate, weights(24, COLUMNS)), [1, 0])

    assert "ShallowGemm" in check(layer, f32(203, 24), f32(24)).kernels


def test_it_rounds_as_the_usual_kernel_does():
    def layer(x):
        return T.matmul(x, weights(40, COLUMNS)) + weights(COLUMNS)

    shallow, usual = Compiled(layer, f32(200, 40)), Compiled(layer, f32(20, 40))
    assert (shallow.kernels, usual.kernels) == (["ShallowGemm"], ["Gemm"])
    [x] = shallow.samples()
    x[3, 5], x[199, 0] = np.nan, np.inf
    np.testing.assert_array_equal(shallow.run(x)[0][:20], usual.run(x[:20])[0])


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "ending"),
    [(200, 400, 16, abs), (200, 8, COLUMNS, T.tanh), ("n", 8, COLUMNS, abs)],
)
def test_other_products_share_their_tile(rows, depth, columns, ending):
    assert Compiled(
        lambda x: ending(T.matmul(x, weights(depth, columns))), f32(rows, depth)
    ).kernels == ["Gemm"]
