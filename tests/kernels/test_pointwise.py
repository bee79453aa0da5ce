"""Every pointwise function and cast, on the values at which they go wrong."""

import numpy as np
import pytest
from native import Input

from onnxjit import tensor as T
from onnxjit.tensor.formulas import FLOAT_FUNCTIONS, ON_ARRAYS

FLOATS = [T.F32, T.F64]
INTEGERS = [T.I8, T.I16, T.I32, T.I64, T.U8, T.U16, T.U32, T.U64]
DTYPES = [T.BOOL, *INTEGERS, *FLOATS]

UNARY = {"not", "neg", "abs", *(FLOAT_FUNCTIONS - {"pow"})}
ORDER = {"eq", "lt", "le", "max", "min"}
LOGIC = {"and", "or", "xor", "not"}
ARITHMETIC = {"add", "sub", "mul", "div", "rem", "neg", "abs"}
FUNCTIONS = {
    "b": ORDER | LOGIC,
    "i": ORDER | LOGIC | ARITHMETIC | {"shl", "shr"},
    "f": ORDER | ARITHMETIC | FLOAT_FUNCTIONS | {"fmax"},
}


def extremes(dtype):
    least, most = T.limits(dtype)
    if dtype.kind == "f":
        tiny = np.finfo(dtype).tiny
        sizes = np.array([0, tiny / 4, tiny, 1e-8, 0.5, 1, 1.5, 2.5, 3, 20, 200, 1e9, most, np.inf])
        return np.array([*sizes, *-sizes, np.nan], dtype)
    values = [least, least + 1, -7, -2, -1, 0, 1, 2, 7, 8 * dtype.itemsize, 100, most - 1, most]
    return np.array([value for value in values if least <= value <= most], dtype)


def all_pairs(dtype):
    return [side.ravel() for side in np.meshgrid(extremes(dtype), extremes(dtype))]


def assert_elements_close(got, want):
    if want.dtype.kind == "f":
        info = np.finfo(want.dtype)
        np.testing.assert_allclose(got, want, 8 * info.eps, info.tiny, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def test_every_function_is_covered():
    assert set().union(
        *FUNCTIONS.values(),
        {"where", "center", "to_byte", "from_half", "to_half", "to_bfloat", "decay", "erfp1"},
    ) == set(ON_ARRAYS)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_functions(check, dtype):
    def functions(x, y):
        names = sorted(FUNCTIONS[dtype.kind.replace("u", "i")])
        results = [T.apply(name, x) if name in UNARY else T.apply(name, x, y) for name in names]
        centered = [T.center(x, y)] if dtype in (T.I8, T.U8) else []
        return [*results, T.where(x < y, y, x), *centered]

    vector = Input(("n",), dtype)
    check(functions, vector, vector, feeds=[all_pairs(dtype)], agree=assert_elements_close)


def test_the_parts_of_softmax_and_gelu(check):
    def parts(x):
        return T.apply("erfp1", x), T.apply("decay", -abs(x))

    def within_their_bounds(got, want):
        np.testing.assert_allclose(got, want, 0, 6e-7, strict=True)

    check(parts, Input(("n",), T.F32), feeds=[[extremes(T.F32)]], agree=within_their_bounds)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(check, dtype):
    def casts(x):
        def fitting(new):
            """A float outside an integer's range gives an arbitrary result."""
            if dtype.kind != "f" or new.kind not in "iu":
                return x
            least, most = T.limits(new)
            return T.where((x >= float(least)) & (x < float(most)), x, 0)

        others = [new for new in DTYPES if new != dtype]
        twins = [new for new in INTEGERS if new.itemsize == dtype.itemsize and new != dtype]
        return [*(T.cast(fitting(new), new) for new in others), T.bitcast(x, twins[0])]

    check(casts, Input(("n",), dtype), feeds=[all_pairs(dtype)[:1]], agree=assert_elements_close)


def test_every_float16_and_the_midpoints_between_them(check):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        midpoints = (wide + np.roll(wide, 1)) / 2

    def converted(x, y):
        return T.cast(x, T.F32), T.cast(y, T.F16), T.cast(T.cast(y, T.F16), T.F32) * 3

    inputs = Input(("n",), T.F16), Input(("n",), T.F32)
    check(
        converted, *inputs, feeds=[[halves[3:], midpoints[3:]]], agree=np.testing.assert_array_equal
    )


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_totals(check, axis):
    sizes = [{"m": m, "n": n} for m, n in [(0, 3), (3, 0), (1, 1), (5, 19), (2, 1100)]]
    check(lambda x: T.accumulate("add", x, axis), Input((3, "m", "n"), T.I32), sizes=sizes)


@pytest.mark.parametrize("dtype", [T.I8, T.U8], ids=str)
def test_rounding_to_bytes(check, dtype):
    steps = np.concatenate([extremes(T.F32), np.arange(-600, 600, 0.5), [2**22, -(2**23), -2e7]])
    feed = [side.ravel() for side in np.meshgrid(steps.astype(T.F32), extremes(dtype))]
    check(T.to_byte, Input(("n",)), Input(("n",), dtype), feeds=[feed])


@pytest.mark.parametrize("dtype", [T.F32, T.F64, T.I8, T.I16, T.BOOL])
def test_rows_whose_tails_are_known(check, dtype):
    def rows(x):
        return [T.cast(T.narrow(x, 1, 0, length), dtype) for length in (3, 5, 6, 7, 11, 29, 31)]

    check(rows, Input(("n", 32), T.I32), sizes=[{"n": 1}, {"n": 9}])


def test_long_quotients_on_both_sides_of_32_bits(check):
    sizes = np.int64([0, 1, 2, 3, 7, 2**31 - 2, 2**31 - 1, 2**31, 2**32, 2**53 + 1, 2**63 - 1])
    numbers = np.concatenate([sizes, -sizes])
    short = numbers[numbers == numbers.astype(np.int32)]
    check(
        lambda x, y: [x / y, T.remainder(x, y)],
        Input(("n", 1), T.I64),
        Input(("m",), T.I64),
        feeds=[[numbers[:, None], numbers], [short[:, None], np.tile(short, 3)]],
    )
