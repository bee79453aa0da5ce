import numpy as np
import pytest
from harness import run
from models import assert_same, floats, parse

import onnxjit
from onnxjit import tensor as T

X = floats(3, 4)


def model_of(nodes, outputs="y", version=1):
    return parse(f"m (float[n,4] x) => ({outputs}) {{ {nodes} }}", custom=version)


@onnxjit.custom_operator("custom", "Gate")
def gate(x, *, slope=1.0):
    return x * T.sigmoid(slope * x)


@onnxjit.custom_operator("custom", "Gate", since=2)
def hard_gate(x):
    return T.where(x > 0, x, 0)


@onnxjit.host_operator("custom", "Sort")
def sort(x, weights=None, shift=None, *, axis):
    return np.sort(x * (1 if weights is None else weights) + (0 if shift is None else shift), axis)


@onnxjit.host_operator("custom", "Above", outputs=lambda x, limit: [([None], x.dtype), ([], int)])
def above(x, *, limit):
    return x[x > limit], np.sum(x > limit)


@onnxjit.host_operator("custom", "Shrink")
def shrink(x):
    return x[:1]


def test_an_operator_over_tensors_follows_its_versions():
    got = run(model_of("y = custom.Gate<slope = 2.0>(x)"), {"x": X})
    assert_same(got, [X / (1 + np.exp(-2 * X))])
    assert_same(run(model_of("y = custom.Gate(x)", version=3), {"x": X}), [np.maximum(X, 0)])


def test_an_operator_over_arrays_runs_between_compiled_ones():
    model = model_of('a = Neg(x) b = custom.Sort<axis = 0>(a, "", a) y = Abs(b)')
    assert_same(run(model, {"x": X}), [abs(np.sort(-2 * X, 0))])


def test_an_operator_over_arrays_may_decide_its_sizes():
    model = model_of("a, count = custom.Above<limit = 0.25>(x) y = Neg(a)", "y, count")
    assert_same(run(model, {"x": X}), [-X[X > 0.25], np.array(np.sum(X > 0.25))])


def test_nodes_are_checked_against_the_function():
    with pytest.raises(onnxjit.InvalidGraph, match="Gate node 'y': unknown attribute 'tilt'"):
        run(model_of("y = custom.Gate<tilt = 1>(x)"), {"x": X})
    with pytest.raises(onnxjit.InvalidGraph, match="Sort node 'y': the attribute 'axis' is miss"):
        run(model_of("y = custom.Sort(x)"), {"x": X})


def test_a_failure_in_the_function_names_the_node():
    with pytest.raises(onnxjit.Fail, match=r"Sort node 'y'.*axis 5"):
        run(model_of("y = custom.Sort<axis = 5>(x)"), {"x": X})


def test_a_result_of_another_shape_than_promised_is_refused():
    with pytest.raises(onnxjit.Fail, match="Shrink node 'y'"):
        run(model_of("y = custom.Shrink(x)"), {"x": X})
