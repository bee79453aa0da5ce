"""Matrix products, attention and convolution, at the edges of their tiles."""

import itertools

import numpy as np
import pytest
from native import Compiled, Input, f32, sweep, weights

from onnxjit import dims
from onnxjit import tensor as T

ROWS = [0, 1, 2, 3, 5, 6, 7, 11, 12, 13, 25, 300]


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (7, 15), (32, 48), (19, 65), (4500, 33)])
def test_fixed_weights(check, depth, columns):
    check(lambda x: T.matmul(x, weights(depth, columns)), f32("m", depth), sizes=sweep(m=ROWS))


def test_every_size_dynamic(check):
    sizes = sweep(m=[0, 1, 7, 13], k=[0, 1, 17], n=[0, 1, 9, 16, 63, 64, 65])
    sizes += [{"m": 300, "k": 530, "n": 70}, {"m": 8, "k": 4100, "n": 20}]
    check(T.matmul, f32("m", "k"), f32("k", "n"), sizes=sizes)
    check(lambda x, y: T.matmul(x, T.permute(y, [1, 0])), f32("m", "k"), f32("n", "k"), sizes=sizes)


def test_a_depth_that_only_one_side_knows_to_be_zero(check):
    check(T.matmul, f32(3, "k"), f32(0, "n"), sizes=sweep(k=[0], n=[5]))


def test_batches(check):
    def products(x, y):
        return T.matmul(x, y), T.matmul(T.move_axis(y, -1, -2), weights(3, 5, 20))

    check(
        products, f32("b", 1, "m", 5), f32(3, 5, "n"), sizes=sweep(b=[0, 2], m=[1, 14], n=[1, 18])
    )


@pytest.mark.parametrize("dtype", [T.F64, T.I32, T.I64, T.U32], ids=str)
def test_other_types(check, dtype):
    def products(x, y):
        return T.matmul(x, weights(9, 21, dtype=dtype)), T.matmul(x, T.permute(y, [1, 0]))

    inputs = Input(("m", 9), dtype), Input(("n", 9), dtype)
    check(products, *inputs, sizes=sweep(m=[1, 13], n=[1, 8, 35]))


EPILOGUES = {
    "gelu and residual": lambda y, x: y * (T.erf(y + weights(24)) + 1) + x,
    "split heads": lambda y, x: T.permute(T.reshape(y * 3, [x.shape[0], 3, 8]), [1, 0, 2]),
    "transposed": lambda y, x: T.permute(T.tanh(y), [1, 0]),
    "comparison": lambda y, x: y > T.reduce("max", x, [1]),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues(check, name):
    def layer(x):
        return EPILOGUES[name](T.matmul(x, weights(24, 24)), x)

    check(layer, f32("m", 24), sizes=sweep(m=[0, 1, 13, 40]))


def attend(queries, keys, values, adjust=lambda scores: scores):
    scores = T.matmul(queries, T.move_axis(keys, -1, -2)) * 0.25
    return T.matmul(T.softmax(adjust(scores), -1), values)


def causal(scores):
    rows, keys = (T.positions(scores.shape, axis) for axis in (-2, -1))
    return T.where(keys <= rows, scores, -np.inf)


def repeat_heads(x, times):
    batch, heads, *rest = x.shape
    spread = T.expand(T.unsqueeze(x, 2), [batch, heads, times, *rest])
    return T.reshape(spread, [batch, heads * times, *rest])


ATTENTIONS = {
    "cross": lambda q, k, v, mask: attend(q, k, v),
    "causal": lambda q, k, v, mask: attend(q, k, v, causal),
    "masked": lambda q, k, v, mask: attend(q, k, v, lambda s: T.where(mask, s, -np.inf)),
    "grouped": lambda q, k, v, mask: attend(*(repeat_heads(x, 3) for x in (q, k, v))),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(check, name):
    inputs = f32("b", 2, "m", 12), f32("b", 2, "n", 12), f32("b", 2, "n", 20)
    sizes = [*sweep(b=[2], m=[0, 1, 13], n=[0, 1, 15, 16, 33]), {"b": 3, "m": 70, "n": 130}]
    compiled = check(ATTENTIONS[name], *inputs, Input(("b", 1, 1, "n"), T.BOOL), sizes=sizes)
    assert "Attention" in compiled.kernels


@pytest.mark.parametrize(("order", "copies"), [([2, 0, 1], 1), ([1, 0, 2], 0)])
def test_layers_share_one_copy_of_a_bias_whose_heads_come_last(check, order, copies):
    def layers(x, table):
        def biased(scores):
            return scores + T.expand(T.permute(table, order), scores.shape)

        x = attend(x, x, x, biased)
        return attend(x, x, x, biased)

    table = f32(*(["n", "n", 3] if copies else ["n", 3, "n"]))
    compiled = check(layers, f32("b", 3, "n", 12), table, sizes=sweep(b=[2], n=[0, 1, 37]))
    assert compiled.kernels == ["Nest"] * copies + ["Attention"] * 2


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e32, -1e4])
@pytest.mark.parametrize("direction", [1, -1])
def test_keys_that_a_mask_hides(runnable_target, hidden, direction):
    """Each image hides its keys from another place on; the last two hide all, or all but one."""
    inputs = f32("b", 13, 12), f32("b", "n", 12), f32("b", "n", 20), f32("b", 1, "n")
    compiled = Compiled(
        lambda q, k, v, bias: attend(q, k, v, lambda s: s + bias), *inputs, target=runnable_target
    )
    *arrays, bias = compiled.samples(b=8, n=101)
    bias[:, 0, ::direction] = np.where(
        np.arange(101) < np.c_[[101, 100, 96, 65, 64, 17, 1, 0]], 0, hidden
    )
    compiled.compare(*arrays, bias)
    for number, odd in itertools.product(range(3), [np.nan, np.inf]):
        spoiled = [array.copy() for array in arrays]
        spoiled[number][:, ::direction][:, -1, 0] = odd
        [got], [want] = compiled.run(*spoiled, bias), compiled.evaluate(*spoiled, bias)
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))


SOFTMAXES = {
    "online": lambda scores: T.softmax(scores, -1),
    "with a sink": lambda scores: T.softmax(scores, -1, T.constant([[[2]], [[-1]]], T.F32)),
    "whole rows": lambda scores: T.where(T.arange(scores.shape[2]) > 3, T.softmax(scores, -1), 0),
}


@pytest.mark.parametrize("name", SOFTMAXES)
@pytest.mark.parametrize("reach", [0, 21, 230])
def test_a_sliding_window(check, name, reach):
    def layer(q, k, v):
        scores = T.matmul(q, T.move_axis(k, 1, 2))
        distance = T.positions(scores.shape, 1) - T.positions(scores.shape, 2)
        return T.matmul(SOFTMAXES[name](T.where(abs(distance) <= reach, scores, -np.inf)), v)

    inputs = f32(2, "n", 12), f32(2, "n", 12), f32(2, "n", 20)
    assert check(layer, *inputs, sizes=sweep(n=[1, 33, 101, 803])).kernels[-1] == "Attention"


def test_attention_with_every_size_dynamic(check):
    sizes = sweep(m=[7], n=[0, 5, 40], d=[0, 1, 19], e=[0, 1, 70])
    check(attend, f32("m", "d"), f32("n", "d"), f32("n", "e"), sizes=sizes)


def convolve(x, filters, stride=1, dilation=1, before=0, after=0, groups=1):
    names = "strides", "dilations", "before", "after"
    pairs = zip(names, (stride, dilation, before, after), strict=True)
    return T.convolve(x, filters, groups=groups, **{name: [n] * (x.rank - 2) for name, n in pairs})


@pytest.mark.parametrize(
    ("filters", "settings"),
    [
        ((5, 20, 7), {"before": 4, "dilation": 2, "after": 4}),
        ((1, 1, 20, 33), {"stride": 2}),
        ((3, 3, 3, 16), {"stride": 2, "before": 1, "after": 1}),
        ((3, 3, 32, 32), {"before": 1, "after": 1}),
        ((2, 3, 10, 5), {}),
        ((3, 3, 4, 18), {"groups": 3, "before": 2}),
        ((3, 3, 1, 19), {"groups": 19, "before": 1, "after": 1}),
        ((5, 5, 1, 32), {"groups": 16, "stride": 2, "before": 1, "after": 2}),
        ((2, 2, 3, 9, 4), {"stride": 3, "after": 1}),
        ((3, 700, 40), {"before": 1}),
    ],
    ids=str,
)
def test_convolution(check, filters, settings):
    *window, depth, _ = filters
    space = ["h", "h", "w"][-len(window) :]
    check(
        lambda x: T.maximum(convolve(x, weights(*filters), **settings) + weights(filters[-1]), 0),
        f32("b", *space, depth * settings.get("groups", 1)),
        sizes=[*sweep(b=[0, 2], h=[2, 5], w=[2, 3, 8, 13]), {"b": 1, "h": 14, "w": 29}],
    )


def test_convolution_with_dynamic_weights(check):
    def padded(x, filters):
        return convolve(x, filters, stride=2, before=dims.symbol("k") - 1, after=1)

    sizes = sweep(h=[1, 6], c=[0, 1, 18], k=[1, 3], m=[0, 1, 70])
    check(padded, f32(2, "h", 7, "c"), f32("k", "k", "c", "m"), sizes=sizes)
    grouped = f32(1, "h", 20), f32(3, 10, 6)
    check(
        lambda x, filters: convolve(x, filters, before=2, groups=2),
        *grouped,
        sizes=sweep(h=[1, 15]),
    )


def test_a_depth_that_is_typically_zero(check):
    def product(x, y):
        depth = x.shape[1] // 1000
        return T.matmul(T.narrow(x, 1, 0, depth), T.narrow(y, 0, 0, depth))

    check(product, f32(9, "k"), f32("k", 20), sizes=sweep(k=[5, 3000]))
