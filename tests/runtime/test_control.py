import sys
import threading
import tracemalloc

import numpy as np
import pytest
from models import parse
from native import guarded

from onnxjit import SessionOptions, errors
from onnxjit.programs import Programs
from onnxjit.runtime.program_set import Control


def programs(graph):
    return Programs(parse(graph).SerializeToString(), SessionOptions())


@pytest.fixture(scope="module")
def several():
    return programs("""
        g (float[n] x) => (
            seq(float) pair, float[n] flipped, float[n] negated, int64[1, m] found
        ) {
            pair = SequenceConstruct(x, x)
            last = Constant<value_ints = [-1]>()
            before_first = Constant<value_ints = [-1000000000]>()
            flipped = Slice(x, last, before_first, last, last)
            negated = Neg(x)
            found = NonZero(x)
        }""")


def blank(*shape, dtype=np.float32):
    return np.full(shape, 7, dtype)


def test_plain_arrays_are_written_in_place(several):
    x = np.zeros(1_000_001, np.float32)
    x[0] = 1
    into = {1: guarded(blank(x.size)), 2: guarded(blank(x.size), at_end=False)}

    def allocated(control):
        tracemalloc.start()
        try:
            return several.run({"x": x}, control), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    want, usual = allocated(None)
    counts = [sys.getrefcount(array) for array in into.values()]
    outputs, peak = allocated(Control(into=into))
    assert usual - peak > 1.9 * x.nbytes
    for position in into:
        assert outputs[position] is into[position]
        np.testing.assert_array_equal(outputs[position], want[position])
    del outputs
    assert [sys.getrefcount(array) for array in into.values()] == counts


@pytest.mark.parametrize(
    "destinations",
    [
        lambda x: {1: x, 2: blank(100)},
        lambda x: {1: x.base[50:150]},
        lambda x: {1: blank(200)[::2], 2: blank(100)[::-1]},
        lambda x: {1: blank(401, dtype=np.uint8)[1:].view(np.float32)},
        lambda x: {1: blank(100), 3: blank(1, 99, dtype=np.int64)},
    ],
    ids=["the input", "part of the input", "strided", "unaligned", "late"],
)
def test_other_arrays_get_a_copy(several, destinations):
    x = np.arange(200, dtype=np.float32)[:100]
    want, into = several.run({"x": x}), destinations(x)
    outputs = several.run({"x": x}, Control(into=into))
    assert all(outputs[position] is array for position, array in into.items())
    for got, wanted in zip(outputs, want, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_of_two_outputs_that_overlap_the_later_is_whole(several):
    x, shared = np.arange(100, dtype=np.float32), blank(150)
    several.run({"x": x}, Control(into={1: shared[:100], 2: shared[50:]}))
    np.testing.assert_array_equal(shared, [*x[::-1][:50], *-x])


@pytest.mark.parametrize(
    ("position", "array", "complaint"),
    [
        (2, blank(5), r"'negated' is float32\[5\], but the output is float32\[4\]"),
        (2, blank(8)[::3], "'negated'"),
        (2, blank(1, 4), "'negated'"),
        (2, blank(4, dtype=np.int32), "'negated' is int32"),
        (2, np.broadcast_to(blank(4), 4), "'negated' is read-only"),
        (2, [7] * 4, "'negated' is a list"),
        (3, blank(1, 3, dtype=np.int64), "'found'"),
        (0, blank(4), "'pair' .* no tensor"),
        (4, blank(4), "position 4"),
    ],
)
def test_a_wrong_array_is_refused_before_any_is_written(several, position, array, complaint):
    right = blank(4)
    with pytest.raises(errors.InvalidArgument, match=complaint):
        several.run({"x": np.ones(4, np.float32)}, Control(into={1: right, position: array}))
    assert (right == 7).all() and (np.array(array) == 7).all()


def test_strings_are_copied():
    echo = programs("g (string[n] x) => (string[n] y) { y = Identity(x) }")
    into = np.empty(2, object)
    echo.run({"x": np.array(["a", "b"], object)}, Control(into={0: into}))
    assert into.tolist() == ["a", "b"]


def test_the_cancel_word_stops_its_own_run_alone():
    counting = programs("""
        g (int64 n, float x) => (float y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float s) => (bool d, float t) {
                d = Identity(c)
                t = Neg(s)
            }>
        }""")
    x, word = np.array(1, np.float32), np.zeros(1, np.int64)
    threading.Timer(0.05, word.fill, [1]).start()
    for trips in (2**62, 0):
        with pytest.raises(errors.Fail, match="terminate"):
            counting.run({"n": np.array(trips), "x": x}, Control(cancel=word))
    feed = {"n": np.array(3), "x": x}
    assert counting.run(feed) == counting.fast_path(feed) == [-1]
