"""Loop nests: views, gathers, reductions and row programs."""

import numpy as np
import pytest
from native import Compiled, Input, f32, sample, sweep, weights

from onnxjit import dims, errors
from onnxjit import tensor as T

EDGES = [0, 1, 3, 4, 5, 8, 15, 16, 17, 33]
MATRICES = [*sweep(m=[0, 1, 5, 16, 17], n=EDGES), {"m": 130, "n": 259}, {"m": 3, "n": 4099}]


def layer_norm(x, axes):
    centered = x - T.mean(x, axes)
    return centered / T.sqrt(T.mean(centered * centered, axes) + 0.1)


MATRIX_FUNCTIONS = {
    "broadcast": lambda x: x * T.cast(T.positions(x.shape, 0) - T.positions(x.shape, 1), T.F32),
    "transpose": lambda x: T.permute(x, [1, 0]),
    "reshape across rows": lambda x: T.reshape(T.permute(x, [1, 0]), x.shape) + x,
    "flip": lambda x: T.narrow(x, 1, x.shape[1] - 1, x.shape[1], -1),
    "stride": lambda x: T.narrow(x, 1, 1, x.shape[1] // 2, 2),
    "repeat": lambda x: T.remap(x, [x.shape[0], 2 * x.shape[1]], lambda i: (i[0], i[1] // 2)),
    "pad": lambda x: T.pad(T.tanh(x), [1, 3], [0, 18], T.constant(7, T.F32)),
    "pad by sizes": lambda x: T.pad(x, [0, x.shape[0]], [x.shape[1] % 3, 1], T.zero(T.F32)),
    "concat": lambda x: T.concat([x, -x, abs(x)], 1),
    "inlined concat": lambda x: T.exp(T.concat([x, -x], 1)),
    "sum of rows": lambda x: T.reduce("add", x, [1]),
    "maximum of columns": lambda x: T.reduce("max", x, [0]),
    "sum of all": lambda x: T.reduce("add", x * x, [0, 1]),
    "softmax of rows": lambda x: T.softmax(x, 1),
    "softmax of columns": lambda x: T.softmax(x, 0),
    "layer norm": lambda x: layer_norm(x, [1]),
    "running sums": lambda x: [T.accumulate("add", x, 0), T.accumulate("mul", T.tanh(x), 1)],
}


@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_matrices(check, name):
    check(MATRIX_FUNCTIONS[name], f32("m", "n"), sizes=MATRICES)


def test_sizes_that_are_1_only_at_run_time(check):
    sizes = [
        {"k": k, "m": m, "n": n} for k, m, n in [(1, 3, 17), (17, 3, 17), (9, 2, 1), (1, 4, 0)]
    ]
    check(lambda x, y: x - y, f32("m", "n"), f32("k"), sizes=sizes)


@pytest.mark.parametrize("dtype", [T.BOOL, T.U8, T.I16, T.F64], ids=str)
def test_moving_elements_of_every_width(check, dtype):
    def moved(x):
        return T.permute(x, [2, 0, 1]), T.pad(x, [0, 0, 2], [0, 0, 1], T.constant(1, dtype))

    check(moved, Input((2, "m", "n"), dtype), sizes=sweep(m=[1, 9], n=[0, 3, 16, 35]))


@pytest.mark.parametrize("axes", [(1,), (0, 2), (1, 2)], ids=str)
def test_reductions_over_several_axes(check, axes):
    sizes = sweep(a=[0, 1, 3], b=[1, 20], c=[0, 5, 16, 37])
    check(
        lambda x: [T.reduce("min", x, axes), layer_norm(x, axes)], f32("a", "b", "c"), sizes=sizes
    )


@pytest.mark.parametrize("length", [2, 7, 16, 64, 100])
def test_rows_of_a_fixed_length(check, length):
    def rows(x):
        return T.softmax(layer_norm(x, [1]) * weights(length), 1)

    check(rows, f32("m", length), sizes=sweep(m=[0, 1, 19]))


@pytest.mark.parametrize("dtype", [T.BOOL, T.I8, T.U32, T.I64, T.F64], ids=str)
def test_reductions_of_other_types(check, dtype):
    names = ["max", "min"] if dtype == T.BOOL else ["max", "add", "mul"]
    check(
        lambda x: [T.reduce(name, x, [1]) for name in names],
        Input(("m", "n"), dtype),
        sizes=sweep(m=[3], n=EDGES),
    )


def test_a_nan_spoils_only_its_own_row(check):
    x = sample(np.random.default_rng(0), (20, 19))
    np.fill_diagonal(x, np.nan)
    x[3], x[4, :7], x[5, 5] = -np.inf, -np.inf, np.inf
    check(lambda x: [T.reduce("max", x, [1]), T.softmax(x, 1)], f32("m", "n"), feeds=[[x]])


def indexed(rows, columns, count, limit):
    rng = np.random.default_rng(count)
    return sample(rng, (rows, columns)), rng.integers(-limit, limit, count)


@pytest.mark.parametrize("axis", [0, 1])
def test_take(check, axis):
    shapes = [(m, n) for m in (1, 18) for n in (1, 16, 21)]
    feeds = [indexed(*shape, count, shape[axis]) for shape in shapes for count in (0, 1, 16, 19)]
    check(
        lambda x, indices: T.take(x, indices, axis) * 3,
        f32("m", "n"),
        Input(("k",), T.I64),
        feeds=[*feeds, indexed(0, 0, 0, 1)],
    )


@pytest.mark.parametrize("combine", [None, "add", "mul", "max", "min"])
def test_scatter(check, combine):
    def scattered(updates, rows):
        return T.scatter_rows(T.full([5, updates.shape[1]], 0.5, T.F32), rows, updates, combine)

    feeds = [indexed(count, width, count, 5) for count in (0, 1, 12) for width in EDGES]
    check(scattered, f32("m", "n"), Input(("m",), T.I64), feeds=feeds)


@pytest.mark.parametrize("index", [7, -8, 2**62, -(2**63)])
def test_an_index_out_of_range_is_reported(runnable_target, index):
    functions = [
        lambda x, indices: T.take(x, indices, 0),
        lambda x, indices: T.reduce("add", T.take(x, indices, 1), [1]),
        lambda x, indices: T.scatter_rows(x, indices, T.full([indices.size, 7], 1, T.F32)),
    ]
    for function in functions:
        compiled = Compiled(function, f32(7, 7), Input(("k",), T.I64), target=runnable_target)
        for place in (0, 17, 20):
            indices = np.where(np.arange(21) == place, index, 3)
            with pytest.raises(errors.InvalidArgument, match=f"index {index} is out of range"):
                compiled.run(np.ones((7, 7), np.float32), indices)


def test_nothing_is_read_from_an_empty_tensor(check):
    def first_row_repeated(x):
        count = dims.minimum(x.shape[0], 1) * 5
        return T.reduce("add", T.remap(x, [count, 4], lambda i: (0, i[1])), [0])

    def first_element_repeated(x):
        return T.remap(x, [x.shape[0]], lambda i: (0, 0))

    check(
        lambda x: [first_row_repeated(x), first_element_repeated(x)],
        f32("m", 4),
        sizes=sweep(m=[0, 2]),
    )


@pytest.mark.parametrize("dtype", [T.F32, T.F64, T.I64, T.U8])
def test_reductions_down_long_columns(check, dtype):
    def function(x, row):
        return [T.reduce("add", x * row, [1]) + row.shape[0], T.reduce("max", x, [1])]

    sizes = [*sweep(b=[2], m=[0, 1, 7, 8, 9, 17], n=[1, 8, 21]), {"b": 1, "m": 130, "n": 2051}]
    check(function, Input(("b", "m", "n"), dtype), Input(("b", "m", 1), dtype), sizes=sizes)


@pytest.mark.parametrize("shape", [(100, 64), (104, 1024), (131, 1028), (99, 70)])
def test_reductions_down_columns_of_known_sizes(check, shape):
    check(lambda x: T.mean(x * x, [0]), f32(*shape))
