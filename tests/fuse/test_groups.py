"""What becomes one kernel, and what must not."""

import pytest
from compositions import check_composition
from native import Compiled, Input, f32, weights

from onnxjit import tensor as T


def kernels(function, *inputs):
    compiled = Compiled(function, *inputs, speculate=True)
    compiled.compare(*compiled.samples(b=2, n=19))
    return compiled.families


def gelu(x):
    return x * (T.erf(x * 0.7071) + 1) * 0.5


def layer_norm(x):
    centered = x - T.mean(x, [-1])
    return centered / T.sqrt(T.mean(centered * centered, [-1]) + 1e-5) * weights(32)


def linear(x):
    return T.matmul(x, weights(32, 32)) + weights(32)


def heads(x):
    return T.permute(T.reshape(x, [*x.shape[:2], 2, 16]), [0, 2, 1, 3])


def attention(x, mask, *, shows_weights=False):
    scores = T.matmul(heads(x), T.move_axis(heads(x), -1, -2)) * 0.25
    shares = T.softmax(T.where(mask, scores, -float("inf")), -1)
    shares = T.where(T.is_nan(shares), 0, shares)
    mixed = T.reshape(T.permute(T.matmul(shares, heads(x)), [0, 2, 1, 3]), x.shape)
    return [mixed, shares] if shows_weights else mixed


TOKENS, MASK = f32("b", "n", 32), Input(("b", 1, 1, "n"), T.BOOL)

ONE_NEST = {
    "pointwise": gelu,
    "views": lambda x: T.narrow(T.exp(heads(x)), -1, 2, 5) * 3,
    "pad": lambda x: T.tanh(T.pad(gelu(x), [0, 1, 0], [0, 1, 0], T.zero(T.F32))),
    "rotation": lambda x: x + T.concat([-T.narrow(x, 2, 16, 16), T.narrow(x, 2, 0, 16)], 2),
    "softmax": lambda x: T.softmax(x * 2, -1),
    "layer norm": lambda x: layer_norm(gelu(x)),
    "reduction": lambda x: T.sqrt(T.reduce("add", x * x, [1])),
}


@pytest.mark.parametrize("name", ONE_NEST)
def test_one_nest(name):
    assert kernels(ONE_NEST[name], TOKENS) == ["Nest"]


def test_a_product_takes_an_epilogue():
    assert kernels(lambda x: heads(gelu(linear(x)) + x), TOKENS) == ["Gemm"]


def test_views_between_products_are_free():
    assert kernels(lambda x: T.matmul(heads(linear(x)), weights(16, 4)), TOKENS) == ["Gemm"] * 2


def test_attention_is_one_kernel():
    assert kernels(attention, TOKENS, MASK) == ["Attention"]


def test_attention_whose_weights_are_wanted_is_not():
    launched = kernels(lambda *inputs: attention(*inputs, shows_weights=True), TOKENS, MASK)
    assert launched == ["Gemm", "Nest", "Gemm"]


def test_costly_work_is_not_repeated_by_a_broadcast():
    assert kernels(lambda x, y: x + gelu(y), TOKENS, f32("n", 32)) == ["Nest"] * 2


def test_costly_work_is_not_repeated_by_two_readers():
    def twice(x):
        y = gelu(x)
        return y + T.narrow(y, 2, 31, 32, -1)

    assert kernels(twice, TOKENS) == ["Nest"] * 2


def test_an_epilogue_stops_at_a_result():
    assert kernels(lambda x: [y := linear(x), gelu(y)], TOKENS) == ["Gemm", "Nest"]


def test_unused_work_is_dropped():
    assert kernels(lambda x: [linear(x), gelu(x)][1], TOKENS) == ["Nest"]


def test_equal_layers_share_their_code():
    program = Compiled(lambda x: linear(linear(linear(linear(x)))), TOKENS).program
    assert len(program.kernel_steps) == 4
    assert len({step.kernel for step in program.kernel_steps}) <= 2


@pytest.mark.parametrize("seed", range(100))
def test_random_compositions(seed):
    log = []
    try:
        check_composition(seed, log)
    finally:
        print(*log, sep="\n")


@pytest.mark.parametrize(("length", "count"), [(32, 1), (31, 2)])
def test_padded_rows_are_stored_if_they_are_read_as_rows_of_another_length(length, count):
    def shift(x):
        padded = T.pad(x, [0, 1], [0, 0], T.zero(T.F32))
        flat = T.narrow(T.reshape(padded, [19 * 32]), 0, 0, 19 * length)
        return T.softmax(T.reshape(flat, [19, length]), -1)

    assert kernels(shift, f32(19, 31)) == ["Nest"] * count


def test_a_reduction_is_not_repeated_for_each_element_of_rows_that_are_typically_none():
    def flat_norm(x):
        rows = T.narrow(x, 0, 0, x.shape[0] // 200)
        return T.reshape(layer_norm(rows), [rows.size])

    assert len(kernels(flat_norm, f32("n", 32))) > 1
