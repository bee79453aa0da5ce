"""float16, bfloat16, float8, int4 and their kin, bit for bit against `ml_dtypes`."""

import ml_dtypes
import numpy as np
import pytest
from harness import run
from models import assert_same, floats, parse
from onnx import helper, numpy_helper

from onnxjit import tensor as T
from onnxjit.tensor import minifloats
from onnxjit.tensor.traversal import evaluate, walk_block
from onnxjit.tensor.widening import is_narrow, widen

FLOATS = [
    "float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn",
]  # fmt: skip
INTEGERS = ["int4", "uint4", "int2", "uint2"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    dtype = np.dtype(name)
    width = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(dtype).bits
    return np.arange(2**width).astype(minifloats.storage(dtype)).view(dtype)


def hard_cases(name):
    """Every value, every tie, and the float32 neighbours of both."""
    if name in INTEGERS:
        return np.arange(-200, 200, dtype=np.int32)
    values = every_value(name).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    beyond = np.array([-1, 1]) * (finite[-1] + (finite[-1] - finite[-2]) / 2)
    ties = (finite[1:] + finite[:-1]) / 2
    points = np.concatenate([values, ties, beyond, [0, np.inf, -np.inf, np.nan, 1e30, -3e38]])
    points = points.astype(np.float32)
    return np.concatenate([points, *(np.nextafter(points, end) for end in (-np.inf, np.inf))])


def compute(function, array, *arguments):
    with T.tracing() as scope:
        x = T.parameter("x", array.shape, array.dtype)
        return evaluate(scope.block([x], [function(x, *arguments)]), [array], {})[0]


def assert_identical(got, want):
    """The sign of a zero counts; the payload of a NaN does not."""
    assert got.dtype == want.dtype
    numbers = ~np.isnan(want.astype(np.float32))
    np.testing.assert_array_equal(~np.isnan(got.astype(np.float32)), numbers)
    bits = f"u{want.itemsize}"
    np.testing.assert_array_equal(got.view(bits)[numbers], want.view(bits)[numbers])


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_decoding_encoding_and_rounding(name):
    values, cases = every_value(name), hard_cases(name)
    dtype, wide = values.dtype, T.computed(values.dtype)
    bits, rounded = values.view(minifloats.storage(dtype)), cases.astype(dtype)
    assert_identical(compute(minifloats.decode, bits, dtype), values.astype(wide))
    assert_identical(compute(minifloats.encode, cases, dtype).view(dtype), rounded)
    assert_identical(compute(minifloats.round_to, cases, dtype), rounded.astype(wide))


@pytest.mark.parametrize("name", [n for n in FLOATS + INTEGERS if n != "float8_e8m0fnu"])
def test_casts_in_machine_code(name):
    values, cases = every_value(name), hard_cases(name)
    narrow, wide = (helper.np_dtype_to_tensor_dtype(x.dtype) for x in (values, cases))
    nodes = [
        helper.make_node("Cast", ["values"], ["widened"], to=wide),
        helper.make_node("Cast", ["cases"], ["rounded"], to=narrow, saturate=0),
    ]
    inputs = [
        helper.make_tensor_value_info(n, t, [n]) for n, t in [("values", narrow), ("cases", wide)]
    ]
    outputs = map(helper.make_empty_tensor_value_info, ["widened", "rounded"])
    model = helper.make_model(helper.make_graph(nodes, "casts", inputs, list(outputs)))
    widened, rounded = run(model, {"values": values, "cases": cases})
    assert_identical(widened, values.astype(cases.dtype))
    assert_identical(rounded, cases.astype(values.dtype))


@pytest.mark.parametrize("name", INTEGERS)
def test_floats_to_narrow_integers(name):
    cases, dtype = np.float32([*np.arange(-20, 20, 0.25), np.nan, np.inf]), np.dtype(name)
    assert_identical(compute(minifloats.encode, cases, dtype).view(dtype), cases.astype(dtype))


def test_float64_is_rounded_once():
    ties = hard_cases("float16").astype(np.float64)
    cases = np.concatenate([ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40), [1e300, 1e-300]])
    got = compute(minifloats.encode, cases, T.F16).view(np.float16)
    assert_identical(got, cases.astype(np.float16))


def test_only_an_explicit_cast_rounds():
    model = parse("""g (float16[n] x, float16[n] small, float[n] wide) => (kept, rounded) {
        sum = Add(x, small)
        kept = Sub(sum, x)
        narrow = Cast<to=10>(wide)
        rounded = Cast<to=1>(narrow)
    }""")
    feed = {"x": np.float16([2048]), "small": np.float16([0.5]), "wide": np.float32([2048.5])}
    assert_same(run(model, feed), [np.float16([0.5]), np.float32([2048])], 0, 0)


def test_a_large_table_stays_narrow_and_only_its_rows_are_decoded():
    table, rows = floats(500, 64).astype(np.float16), np.array([3, 499])
    with T.tracing() as scope:
        indices = T.parameter("rows", [2], T.I64)
        block = widen(
            scope.block([indices], [T.cast(T.take(T.constant(table), indices, 0), T.F32)])
        )
    tensors = walk_block(block)
    assert not any(is_narrow(x.dtype) for x in tensors)
    assert [x.dtype for x in tensors if x.size >= table.size] == [T.U16]
    assert_identical(evaluate(block, [rows], {})[0], table[rows].astype(np.float32))


def test_a_model_without_narrow_types_is_left_alone():
    with T.tracing() as scope:
        x = T.parameter("x", [2], T.OBJECT)
        block = scope.block([x], [x])
        assert widen(block) is block


def test_narrow_weights_in_a_product():
    model = parse("g (float16[n, 96] x) => (y) { y = MatMul(x, w) }")
    x, w = (floats(*shape).astype(np.float16) for shape in [(5, 96), (96, 80)])
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    want = (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16)
    assert_same(run(model, {"x": x}), [want], 1e-3, 1e-4)


def test_narrow_values_cross_loops_and_host_steps():
    model = parse("""g (float16[n] x, int64 trips) => (last, second) {
        last = Loop(trips, "", x) <body = b (int64 i, bool go, float16[n] v) => (go_on, next) {
            go_on = Identity(go)
            next = Add(v, x)
        }>
        ends = SplitToSequence(last)
        second = SequenceAt(ends, trips)
    }""")
    x = np.float16([1, 2.5, -3])
    assert_same(run(model, {"x": x, "trips": np.array(2)}), [3 * x, 3 * x[2:]], 0, 0)


def test_a_mean_of_more_elements_than_float16_can_count():
    model = parse("g (float16[n] x) => (y) { y = ReduceMean<keepdims=0>(x) }")
    assert_same(run(model, {"x": np.full(70_000, 3, np.float16)}), [np.array(3, np.float16)])
