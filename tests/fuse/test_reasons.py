"""What fusion says of why a group ends."""

import pytest
from native import weights

from onnxjit import tensor as T
from onnxjit.fuse.attention import find_attention
from onnxjit.fuse.graph import Graph
from onnxjit.fuse.groups import find_groups


def product(x):
    return T.matmul(x, weights(64, 64))


def attend(x):
    scores = T.matmul(x, T.permute(x, [1, 0]))
    return scores, (shares := T.softmax(scores, -1)), T.matmul(shares, x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: [T.exp(x)], "it is an output"),
        (lambda x: [product(T.exp(x))], "a product or convolution reads it"),
        (lambda x: [T.accumulate("add", T.exp(x), 0)], "needs the whole array"),
        (lambda x: [T.exp(x) + 1, T.exp(x) * 2], "several kernels read it"),
        (lambda x: [T.exp(x) + T.permute(T.exp(x), [1, 0])], "at several places"),
        (lambda x: [T.exp(x) * weights(9, 1, 1)], "each element many times"),
        (lambda x: [T.softmax(product(x), -1)], "an epilogue cannot reduce"),
        (lambda x: [product(x) + product(-x)], "another contraction's epilogue"),
        (lambda x: [x - T.reduce("add", x, [0, 1])], "too long for one thread"),
        (lambda x: attend(x)[::2], "not attention: the scores are needed"),
        (lambda x: attend(x)[1:], "not attention: the weights are needed"),
    ],
)
def test_the_reason_names_the_cause(function, reason):
    with T.tracing() as scope:
        x = T.parameter("x", (64, 64), T.F32)
        graph = Graph(scope.block([x], function(x)))
        groups = find_groups(graph)
        find_attention(graph, groups)
    assert any(reason in group.reason for group in groups.values())
