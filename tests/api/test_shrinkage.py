import mmap
from pathlib import Path

import numpy as np
import pytest
from models import assert_same, parse

import onnxjit

SHRINK = "memory.enable_memory_arena_shrinkage"
SIDE = 4096
ARENA = 4 * SIDE * SIDE
FEED = {"x": np.ones((SIDE, 1), "f"), "row": np.ones((1, SIDE), "f")}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.fixture
def session():
    model = parse("""m (float[n,1] x, float[1,n] row) => (float[1,n] y) <int64 axis = {0}> {
        square = Mul(x, row)
        totals = CumSum(square, axis)
        y = MatMul(row, totals)
    }""")
    return onnxjit.InferenceSession(model.SerializeToString())


def test_shrinking_returns_the_arena_to_the_system(session):
    want = session.run(None, FEED)
    for _ in range(2):
        grown = resident_bytes()
        shrink = onnxjit.RunOptions(config_entries={SHRINK: "cpu:0"})
        assert_same(session.run(None, FEED, shrink), want)
        assert resident_bytes() < grown - 0.9 * ARENA
        assert_same(session.run(None, FEED), want)


def test_only_the_cpu_has_an_arena(session):
    feed = {"x": [[1]], "row": [[1]]}
    with pytest.raises(onnxjit.InvalidArgument, match="must be cpu:0"):
        session.run(None, feed, onnxjit.RunOptions(config_entries={SHRINK: "npu:0"}))
