"""Indices that are not dense: strided, repeated, mirrored, wrapped and padded."""

import pytest
from native import Input, f32, sweep, weights

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.kernels.strides import step_range

LENGTHS = sweep(n=[1, 2, 7, 8, 17, 48, 67])
MAPS = {
    "every second": (lambda n: (n + 1) // 2, lambda i, n: 2 * i),
    "every third": (lambda n: (n + 2) // 3, lambda i, n: 3 * i),
    "every fifth": (lambda n: (n + 4) // 5, lambda i, n: 5 * i),
    "backwards by two": (lambda n: (n + 1) // 2, lambda i, n: n - 1 - 2 * i),
    "doubled": (lambda n: 2 * n, lambda i, n: i // 2),
    "tripled": (lambda n: 3 * n, lambda i, n: i // 3),
    "clamped": (lambda n: n + 21, lambda i, n: dims.clamp(i - 10, 0, n - 1)),
    "wrapped": (lambda n: 3 * n, lambda i, n: i % n),
    "wrapped by twos": (lambda n: 3 * n, lambda i, n: 2 * i % n),
    "mirrored": (lambda n: 2 * n, lambda i, n: dims.minimum(i, 2 * n - 1 - i)),
}


@pytest.mark.parametrize("name", MAPS)
def test_index_maps(check, name):
    length, read = MAPS[name]

    def remapped(*inputs):
        return [
            T.remap(x, (3, length(n := x.shape[1])), lambda i: (i[0], read(i[1], n)))
            for x in inputs
        ]

    check(remapped, f32(3, "n"), Input((3, "n"), T.U8), sizes=LENGTHS)


def test_steps_are_bounded_only_where_that_is_proven():
    i, n = dims.symbol("i"), dims.symbol("n", 1)
    assert step_range(dims.clamp(i - 3, 0, n), i) == (0, 1)
    assert step_range(i % n, i)[1] == 1
    assert step_range(2 * i % n, i)[1] > 1
    assert step_range(i * i, i)[1] > 1


@pytest.mark.parametrize("stride", [1, 2])
def test_windows_over_padded_planes(check, stride):
    def pooled(x):
        padded = T.pad(x, [1, 2], [1, 2], T.constant(-9, T.F32))
        shape = (x.shape[0], dims.ceildiv(x.shape[1], stride), 3, 5)
        return T.reduce(
            "max", T.remap(padded, shape, lambda i: (i[0] + i[2], stride * i[1] + i[3])), [2, 3]
        )

    check(pooled, f32(5, "n"), sizes=LENGTHS)


def test_a_tiling(check):
    def tiled(x):
        copies = T.remap(x, (2, 3, 4, x.shape[1]), lambda i: i[1::2])
        return T.reshape(copies, (6, 4 * x.shape[1]))

    check(tiled, f32(3, "n"), sizes=LENGTHS)


def test_only_one_row_by_an_input_is_a_plain_sum(check):
    assert check(T.matmul, f32("k"), f32("k", "n"), sizes=sweep(k=[0, 9], n=[1, 70])).kernels == [
        "Nest"
    ]
    assert check(T.matmul, f32(2, 9), f32(9, 70)).kernels == ["Gemm"]
    assert check(lambda x: T.matmul(x, weights(9, 70)), f32(9)).kernels == ["Gemm"]
