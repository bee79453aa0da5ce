"""Crossed products: their edges, their accuracy, and what is left to the plain sum."""

from dataclasses import replace

import numpy as np
import pytest
from native import Compiled, f32, sample, sweep, weights

from onnxjit import jit as k
from onnxjit import tensor as T
from onnxjit.jit import llvm
from onnxjit.jit import target as targets
from onnxjit.kernels import tile
from onnxjit.kernels.crossing import Crossed

ZEN3, ZEN4 = targets.NAMED["znver3"], targets.NAMED["znver4"]
DEPTH, COLUMNS = 512, 400


class Wide(targets.Target):
    """AVX-512's tiles, in code that AVX2 can run."""

    vector_bytes = 64


@pytest.fixture(params=["znver3", "znver4", "wide"])
def target(request, monkeypatch):
    if request.param != "wide":
        return targets.NAMED[request.param]
    monkeypatch.setattr(k, "in_register", lambda x, number: x)
    return Wide(ZEN3.architecture, ZEN3.cpu, ZEN3.features)


def product(matrix, target=ZEN3, rows="m"):
    return Compiled(
        lambda x: T.matmul(x, T.constant(matrix)), f32(rows, len(matrix)), target=target
    )


needs_avx2 = pytest.mark.skipif(not targets.can_run(ZEN3), reason="the code needs AVX2")


@pytest.mark.parametrize(("depth", "columns"), [(512, 400), (1040, 259), (208, 384), (728, 264)])
def test_edges(check, depth, columns):
    def layer(x, rest):
        return T.maximum(T.matmul(x, weights(depth, columns)) + weights(columns), 0) + rest

    sizes = sweep(m=[0, 1, 2, 3, 14, 15, 16, 17, 31, 32, 33, 34, 35, 36, 38, 97, 145, 301])
    compiled = check(layer, f32("m", depth), f32("m", columns), sizes=sizes)
    assert compiled.kernels == ["CrossedGemm"]


def test_uneven_columns_leave_the_others_crossed(check):
    matrix = sample(np.random.default_rng(0), (DEPTH, COLUMNS))
    matrix[::2, [70, COLUMNS - 1]] = 0
    feeds = [[sample(np.random.default_rng(rows), (rows, DEPTH))] for rows in (1, 33, 150)]
    feeds[-1][0][::7] = 0
    compiled = check(lambda x: T.matmul(x, T.constant(matrix)), f32("m", DEPTH), feeds=feeds)
    assert compiled.kernels == ["CrossedGemm"]


def test_a_padded_convolution(check):
    def layer(x):
        settings = {"strides": [2, 2], "dilations": [1, 1], "before": [1, 1], "after": [1, 1]}
        return T.convolve(x, weights(3, 3, 48, 272), **settings)

    feeds = [[sample(np.random.default_rng(n), (2, n, 13, 48))] for n in (1, 9, 24)]
    feeds[-1][0][0, 3:9] = 0  # some rows are refused
    feeds[-1][0][1, ::3, ::3, 4] = 150  # and some have outliers
    assert check(layer, f32("b", "h", "w", 48), feeds=feeds).kernels == ["CrossedGemm"]


@pytest.mark.parametrize("stored", [T.F16, T.BF16])
def test_weights_of_16_bits_stay_small(check, stored):
    rng = np.random.default_rng(0)
    matrix = sample(rng, (DEPTH, COLUMNS)) * np.logspace(-2, 0, COLUMNS, dtype=T.F32)
    matrix = matrix.astype(stored).astype(T.F32)
    feeds = [[sample(rng, (rows, DEPTH))] for rows in (1, 48, 49, 150)]
    feeds[-1][0][::3] = 0
    compiled = check(lambda x: T.matmul(x, T.constant(matrix)), f32("m", DEPTH), feeds=feeds)
    assert compiled.kernels == ["CrossedGemm"]
    assert compiled.program.data.nbytes < 0.6 * matrix.nbytes


def _with_outliers(*depths, size):
    def spoil(x, w, rng):
        x[:, depths] *= size
        return x, w

    return spoil


def _decades(rng, count, span):
    return (10 ** rng.uniform(-span, span, count)).astype(T.F32)


def _opposed(x, w, rng, span):
    scales = _decades(rng, DEPTH, span)
    return x * scales, w / scales[:, None]


def _with_holes(depths, columns, size=0):
    """The largest inputs all meet the smallest weights."""

    def spoil(x, w, rng):
        w[:depths, :columns] *= size
        x[:, :depths] *= 1e5
        return x, w

    return spoil


BADLY_SCALED = {
    "plain": lambda x, w, rng: (x, w),
    "positive": lambda x, w, rng: (np.abs(x), w),
    "both positive": lambda x, w, rng: (np.abs(x), np.abs(w)),
    "offset": lambda x, w, rng: (x + 1000, w),
    "sparse": lambda x, w, rng: (x * (rng.random(x.shape) < 0.05), w),
    "one hot": lambda x, w, rng: (np.eye(len(x), DEPTH, dtype=T.F32), w),
    "nearly one hot": lambda x, w, rng: (np.eye(len(x), DEPTH, dtype=T.F32) + x * 1e-6, w),
    "rows": lambda x, w, rng: (x * _decades(rng, (len(x), 1), 25), w),
    "columns": lambda x, w, rng: (x, w * _decades(rng, COLUMNS, 4)),
    "depths": lambda x, w, rng: (x * _decades(rng, DEPTH, 3), w),
    "a little opposed": lambda x, w, rng: _opposed(x, w, rng, 0.5),
    "opposed": lambda x, w, rng: _opposed(x, w, rng, 4),
    "heavy tails": lambda x, w, rng: (x**3, w * np.abs(w)),
    "a block of zeros": _with_holes(200, 100),
    "a faint block": _with_holes(200, 100, 0.01),
    "some zeros": _with_holes(40, 1),
    "a few zeros": _with_holes(15, 30),
    "an outlier": _with_outliers(0, size=100),
    "a huge outlier": _with_outliers(0, size=1e7),
    "an uncrossed outlier": _with_outliers(2, size=1e33),
    "paired outliers": _with_outliers(8, 9, size=30),
    "huge paired outliers": _with_outliers(8, 9, size=1e4),
    "a vast outlier": _with_outliers(0, size=1e33),
    "outliers in each slab": _with_outliers(0, 1, 255, 257, 300, 509, size=1e3),
    "outliers at holes": _with_holes(5, 30),
}


@needs_avx2
@pytest.mark.parametrize("spoil", BADLY_SCALED.values(), ids=BADLY_SCALED)
def test_the_error_stays_near_that_of_the_plain_sum(spoil):
    rng = np.random.default_rng(0)
    x, w = spoil(sample(rng, (64, DEPTH)), sample(rng, (DEPTH, COLUMNS)), rng)
    exact, magnitudes = x.astype(T.F64) @ w, np.abs(x, dtype=T.F64) @ np.abs(w)

    def errors(target):
        [got] = product(w, target).run(x)
        return np.abs(got - exact) / magnitudes

    crossed, plain = errors(ZEN3), errors(replace(ZEN3, cpu="haswell"))
    assert crossed.mean() <= 3 * plain.mean()
    assert crossed.max() <= 4 * plain.max()


def with_outliers(x, count, rng):
    """Every other row gets up to `count` of them."""
    for row in x[::2]:
        row[rng.integers(len(row), size=count)] *= 300
    return x


@pytest.mark.parametrize("stored", [T.F32, T.F16])
@pytest.mark.parametrize("depth", [512, 1048])
def test_outliers_at_the_edges(check, depth, stored):
    rng = np.random.default_rng(0)
    matrix = (sample(rng, (depth, COLUMNS)) / 16).astype(stored).astype(T.F32)
    feeds = [[with_outliers(sample(rng, (m, depth)), n, rng)] for m, n in [(49, 3), (301, 30)]]
    feeds[0][0][:, [0, depth - 3]] = 500
    feeds = [[x / 64] for [x] in feeds]
    compiled = check(lambda x: T.matmul(x, T.constant(matrix)), f32("m", depth), feeds=feeds)
    assert compiled.kernels == ["CrossedGemm"]


@needs_avx2
@pytest.mark.parametrize(("count", "is_crossed"), [(1, True), (10, True), (11, False)])
def test_a_row_is_crossed_without_a_few_outliers(count, is_crossed):
    rng = np.random.default_rng(0)
    x, w = sample(rng, (40, DEPTH)), sample(rng, (DEPTH, COLUMNS))
    x[:, : 40 * count : 40] = 1e4
    x[:, 1 : 40 * count : 40] = 1
    [got], [plain] = product(w).run(x), product(w, replace(ZEN3, cpu="haswell")).run(x)
    assert list((got != plain).any(1)) == [is_crossed] * len(x)


@needs_avx2
def test_rows_do_not_affect_each_other():
    rng = np.random.default_rng(0)
    x, w = sample(rng, (70, DEPTH)), sample(rng, (DEPTH, COLUMNS))
    x, w[:, 7] = with_outliers(x, 3, rng), 0
    compiled, spoiled = product(w), x.copy()
    spoiled[1, 0], spoiled[2, 3], spoiled[6, 5], spoiled[7], spoiled[9] = (
        np.nan,
        np.inf,
        -np.inf,
        0,
        1e30,
    )
    [clean], [got] = compiled.run(x), compiled.run(spoiled, threads=3)
    same = (x == spoiled).all(1)
    np.testing.assert_array_equal(got[same], clean[same])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got[[1, 2, 6, 7]], spoiled[[1, 2, 6, 7]] @ w)
    assert not clean[:, 7].any()


@needs_avx2
def test_small_integers_stay_exact():
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(-99, 100, shape).astype(T.F32) for shape in [(40, DEPTH), (DEPTH, COLUMNS)]
    )
    compiled = product(w)
    assert compiled.kernels == ["CrossedGemm"]
    np.testing.assert_array_equal(compiled.run(x)[0], x @ w)


REFUSED = {
    "identity": lambda w: np.eye(*w.shape, dtype=T.F32),
    "triangular": np.tril,
    "pruned": lambda w: w * (np.abs(w) > 1),
    "zeros": np.zeros_like,
    "infinite": lambda w: np.where(w > 4, np.inf, w),
    "not a number": lambda w: np.where(w > 4, np.nan, w),
    "huge": lambda w: w * 1e10,
    "narrow": lambda w: w[:, :64],
    "odd depth": lambda w: w[:-4],
}


@pytest.mark.parametrize("spoil", REFUSED.values(), ids=REFUSED)
def test_weights_that_are_refused(spoil):
    assert product(spoil(sample(np.random.default_rng(0), (DEPTH, COLUMNS)))).kernels == ["Gemm"]


@pytest.mark.parametrize(
    ("cpu", "rows"), [("znver2", "m"), ("skylake-avx512", "m"), ("znver3", 30), ("znver3", 12)]
)
def test_where_it_would_not_gain(cpu, rows):
    matrix = sample(np.random.default_rng(0), (DEPTH, COLUMNS))
    assert product(matrix, targets.NAMED[cpu], rows).kernels == ["Gemm"]


@pytest.mark.parametrize(("cpu", "vectors"), [(ZEN3, 2), (ZEN4, 2), (ZEN4, 3), (ZEN4, 4)])
def test_no_vector_is_spilled(cpu, vectors):
    code = llvm.assembly(tile._routine(tile.Tile(cpu, Crossed(k.F32), vectors)))
    assert "vfmadd" in code
    assert not [line for line in code.splitlines() if "mm" in line and "(%rsp)" in line]
