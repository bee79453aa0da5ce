"""The recurrence of linear attention."""

import pytest
from native import f32, sweep

from onnxjit import tensor as T
from onnxjit.tensor.linear_attention import recall


def layer(corrects):
    def function(q, k, v, decays, rates, state):
        sources = [q, k / 8, v, T.sigmoid(decays), T.sigmoid(rates), state]
        return recall(sources, max(q.shape[2], v.shape[2]), corrects=corrects)

    return function


def inputs(heads, depth, width, decays):
    q, k, v = (("b", "t", count) for count in heads)
    by_token = f32(*q, depth), f32(*k, depth), f32(*v, width), f32(*v, decays), f32(*v)
    return *by_token, f32("b", heads[2], depth, width)


@pytest.mark.parametrize("corrects", [False, True])
@pytest.mark.parametrize(
    ("heads", "depth", "width", "decays"),
    [((1, 1, 1), 1, 1, 1), ((6, 2, 2), 5, 23, 5), ((2, 1, 4), 32, 64, 1), ((3, 3, 3), 9, 131, 9)],
)
def test_edges(check, corrects, heads, depth, width, decays):
    sizes = sweep(b=[0, 1, 3], t=[0, 1, 2, 7])
    code = check(layer(corrects), *inputs(heads, depth, width, decays), sizes=sizes)
    assert code.kernels[-1] == "LinearAttention"  # so neither result is copied


def test_sizes_that_are_known_only_at_run_time(check):
    sizes = sweep(b=[2], t=[3], d=[0, 6], w=[0, 3, 64, 70])
    check(layer(True), *inputs((2, 2, 2), "d", "w", "d"), sizes=sizes)
