"""Random graphs against two oracles, and graphs on which other runtimes have gone wrong."""

import numpy as np
import onnx
import pytest
from harness import run
from models import assert_same, parse
from native import assert_close
from random_graphs import RandomGraph, reference_answers


def check_graph(seed, log):
    """Neither oracle is always right, so each element must agree with at least one."""
    graph = RandomGraph(seed)
    model = graph.model()
    feed = graph.feed(model)
    log.extend([onnx.printer.to_text(model), *(f"{n}: {x.shape}" for n, x in feed.items())])
    for number, got in enumerate(run(model, feed)):
        output = model.graph.output[number]
        log.append(f"checking {output.name}")
        want = graph.values[output.name]
        try:
            assert_close(got, want, 1e-4)
        except AssertionError:
            second = reference_answers(model, feed)[number]
            prefers_second = np.isclose(got, second, 1e-4, 1e-4, equal_nan=True)
            assert_close(got, np.where(prefers_second, second, want).astype(want.dtype), 1e-4)


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    log = []
    try:
        check_graph(seed, log)
    finally:
        print(*log, sep="\n")


KNOWN_TRAPS = {
    "zero padding takes part in a maximum": (
        """g (float[1,1,2,2] x) => (y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
            padded = Pad(x, pads)
            y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(padded) }""",
        np.full((1, 1, 2, 2), -1, np.float32),
        np.zeros((1, 1, 2, 2), np.float32),
    ),
    "a transpose that moves nothing": (
        """g (float[2,2] x) => (y) <float[2,2] eye = {1,0,0,1}, float[2] zeros = {0,0}> {
            same = Transpose<perm=[0,1]>(x)
            product = MatMul(same, eye)
            y = Add(product, zeros) }""",
        np.float32([[1, 2], [3, 4]]),
        np.float32([[1, 2], [3, 4]]),
    ),
    "relu and clip on doubles": (
        """g (double[3] x) => (y) <double low = {-1}, double high = {1}> {
            positive = Relu(x)
            y = Clip(positive, low, high) }""",
        np.array([-2, 0.5, 3]),
        np.array([0, 0.5, 1]),
    ),
    "a small variance about a large mean": (
        "g (float[4] x) => (y) <float[4] scale = {1,1,1,1}> { y = LayerNormalization(x, scale) }",
        np.float32([40000, 40001, 40002, 40003]),
        np.float32([-1.5, -0.5, 0.5, 1.5]) / np.sqrt(np.float32(1.25 + 1e-5)),
    ),
    "a loop that emits its counter": (
        """g (int64 x) => (y) { y = Loop(x, "") <body = b (int64 i, bool go) => (bool on, int64 n) {
            on = Identity(go)
            n = Identity(i) }> }""",
        np.array(3),
        np.arange(3),
    ),
    "an empty matrix by a vector": (
        "g (float[0,2] x) => (y) <float[2] w = {1,2}> { y = MatMul(x, w) }",
        np.zeros((0, 2), np.float32),
        np.zeros(0, np.float32),
    ),
    "a logarithm of huge exponentials": (
        """g (float[2,3] x) => (y) <int64[1] axes = {1}> {
            y = ReduceLogSumExp<keepdims=0>(x, axes) }""",
        np.float32([[100, 88, 50], [200, -10, 1]]),
        np.float32([100.00001, 200]),
    ),
    "a window that hangs over the end": (
        """g (float[1,1,5] x) => (y) {
            y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)
        }""",
        np.float32([[[1, 2, 3, 4, 5]]]),
        np.float32([[[1.5, 3.5, 5]]]),
    ),
}


@pytest.mark.parametrize("is_constant", [False, True], ids=["input", "constant"])
@pytest.mark.parametrize("name", KNOWN_TRAPS)
def test_known_trap(name, is_constant):
    text, x, want = KNOWN_TRAPS[name]
    model = parse(text, 19)
    if is_constant:
        model.graph.input.pop()
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, "x"))
    assert_same(run(model, {} if is_constant else {"x": x}), [want])
