"""Rows that a product computes for itself, and epilogues that go through rows line by line."""

import numpy as np
import pytest
from native import Compiled, Input, f32, sweep, weights

from onnxjit import tensor as T
from onnxjit.jit import target as targets


def convolved(x, columns, window=1, stride=1, padding=0, groups=1):
    filters = weights(window, window, x.shape[-1] // groups, columns)
    sides = {"before": [padding] * 2, "after": [padding] * 2, "groups": groups}
    return T.convolve(x, filters, strides=[stride] * 2, dilations=[1, 1], **sides)


def images(channels):
    return f32("b", "h", "w", channels), f32("b", 1, 1, channels)


@pytest.mark.parametrize(("channels", "stride"), [(8, 1), (37, 1), (64, 2)])
def test_a_gate_needs_no_pass_of_its_own(check, channels, stride):
    sizes = sweep(b=[0, 1, 3], h=[1, 9], w=[1, 5, 40])
    code = check(lambda x, g: convolved(x * g, 19, stride=stride), *images(channels), sizes=sizes)
    assert code.families == ["Gemm"]


def test_the_gated_image_may_also_be_a_residual(check):
    def block(x, gate):
        return T.tanh(convolved(x * gate, 40) + x * gate)

    code = check(block, *images(40), sizes=sweep(b=[1, 4], h=[1, 7], w=[3, 29]))
    assert code.kernels == ["Gemm"]


@pytest.mark.parametrize(
    ("cpu", "activation", "kernel"),
    [
        ("haswell", abs, "Gemm"),
        ("haswell", lambda x: T.maximum(x, 0), "SparseGemm"),
        ("znver3", abs, "CrossedGemm"),
    ],
)
def test_each_kind_of_product_has_a_prologue(cpu, activation, kernel):
    def layer(x):
        return T.matmul(activation(x * weights(512) + 0.25), weights(512, 400))

    target = targets.NAMED[cpu]
    code = Compiled(layer, f32("m", 512), target=target)
    assert code.kernels == [kernel]
    for rows in (1, 2, 33, 145, 700) if targets.can_run(target) else ():
        code.compare(*code.samples(m=rows))


def test_a_prologue_changes_no_bit():
    fused = Compiled(lambda x, gate: convolved(x * gate, 50), *images(96))
    apart = Compiled(lambda x: convolved(x, 50), images(96)[0])
    x, gate = fused.samples(b=2, h=6, w=11)
    x[0, 2, 3, 4], gate[1, 0, 0, 7] = np.inf, np.nan
    np.testing.assert_array_equal(fused.run(x, gate)[0], apart.run(x * gate)[0])


def test_the_result_does_not_overwrite_what_the_prologue_reads(check):
    def block(x, gate):
        x = convolved(x, 48)
        return convolved(convolved(x * gate, 48) + x, 5)

    check(block, *images(48), sizes=sweep(b=[2], h=[20], w=[31]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, gate: convolved(x * gate, 8, window=3, stride=2),
        lambda x, gate: convolved(x * gate, 8, padding=1),
        lambda x, gate: convolved(x * gate, 40, groups=2),
        lambda x, gate: [convolved(x * gate, 8), convolved(x * gate, 9)],
        lambda x, gate: convolved(T.tanh(x) * gate, 8),
    ],
)
def test_work_that_would_be_repeated_is_stored(function):
    code = Compiled(function, *images(32))
    code.compare(*code.samples(b=2, h=5, w=6))
    assert code.kernels[0] == "Nest"


def test_an_epilogue_may_scatter_rows_of_any_length(check):
    def heads(x):
        y = T.reshape(T.matmul(x, weights(24, 64)), (*x.shape[:2], 4, 16))
        return T.tanh(T.permute(y, [0, 2, 1, 3]))

    code = check(heads, f32("b", "s", 24), sizes=sweep(b=[1, 30], s=[0, 1, 2, 25]))
    assert code.kernels == ["Gemm"]


def test_an_epilogue_may_gather_through_a_view(check):
    def layer(x, table):
        picks = T.remainder(T.arange(x.shape[0]) * 5, 12)
        rows = T.reshape(T.permute(table, [1, 0, 2]), (12, 16))
        return T.matmul(x, weights(24, 16)) + T.take(rows, picks, 0)

    check(layer, f32("m", 24), f32(3, 4, 16), sizes=sweep(m=[1, 30]))


def test_a_prologue_of_doubles(check):
    code = check(
        lambda x: T.matmul(x * 3, weights(9, 5, dtype=T.F64)),
        Input(("m", 9), T.F64),
        sizes=sweep(m=[1, 30]),
    )
    assert code.kernels == ["Gemm"]
