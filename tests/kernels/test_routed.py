"""Products in which each row names its matrix."""

import numpy as np
import pytest
from native import Compiled, Input, block_weights, f32, sample, weights, whole_steps

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.tensor.contraction import routed_matmul

ROUTES = Input(("m",), T.I64)
RUNS = [[], [1], [1, 1, 1], [2, 0, 3], [5, 6, 7], [13, 0, 49], [1, 600, 2]]
"""How many rows go to each matrix."""


def feeds(depth, rows=lambda *shape: sample(np.random.default_rng(0), shape)):
    in_order = [np.repeat(np.arange(len(runs)), runs) for runs in RUNS]
    shuffled = np.random.default_rng(0).integers(-3, 3, 40)
    return [(rows(len(routes), depth), routes) for routes in (*in_order, shuffled)]


def three_in_blocks(depth, columns, *settings, **more):
    side_by_side = block_weights(depth, 3 * columns, *settings, **more)
    return T.move_axis(T.reshape(side_by_side, (depth, 3, columns)), 1, 0)


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (19, 47), (2100, 25)])
def test_edges(check, depth, columns):
    def layer(x, routes):
        y = routed_matmul(x * 2, weights(3, depth, columns) / 50, routes, may_round=False)
        return T.tanh(y + T.take(weights(3, columns), routes, 0))

    assert "RoutedGemm" in check(layer, f32("m", depth), ROUTES, feeds=feeds(depth)).kernels


@pytest.mark.parametrize("may_round", [False, True])
@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (4, True), (8, False)])
def test_weights_in_blocks(check, may_round, bits, has_zero_points):
    def layer(x, routes):
        matrices = three_in_blocks(256, 90, 32, bits, has_zero_points)
        return routed_matmul(x, matrices, routes, may_round=may_round)

    check(layer, f32("m", 256), ROUTES, feeds=feeds(256, whole_steps))


def test_matrices_that_are_inputs(check):
    matrices = sample(np.random.default_rng(1), (3, 19, 47))
    check(
        lambda x, routes, right: routed_matmul(x, right, routes, may_round=False),
        *(f32("m", 19), ROUTES, f32("g", 19, "n")),
        feeds=[(*feed, matrices) for feed in feeds(19)],
    )


def test_a_route_to_no_matrix_is_an_error():
    code = Compiled(
        lambda x, routes: routed_matmul(x, weights(3, 4, 5), routes, may_round=False),
        f32("m", 4),
        ROUTES,
    )
    with pytest.raises(errors.InvalidArgument, match="index 3 is out of range"):
        code.run(np.ones((2, 4), np.float32), np.array([0, 3]))
