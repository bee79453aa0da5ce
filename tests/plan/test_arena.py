import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from native import Compiled, f32, sweep

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.emit.deputies import Layout
from onnxjit.lower.steps import Buffer, Home
from onnxjit.plan.arena import pack
from onnxjit.plan.lifetimes import Lifetime
from onnxjit.runtime.executor import Executor

a, b = dims.symbol("a"), dims.symbol("b", guess=4)
steps = st.integers(0, 12)
buffers = st.lists(st.tuples(st.sampled_from([0, 1, 64, 500, a, b, 3 * a, a * b]), steps, steps))


def lay_out(lifetimes, values):
    """Each buffer's bytes, when it is put just above those that lie below it."""
    spans = {}
    for allocation in pack({buffer: Lifetime(*life) for buffer, life in lifetimes.items()}):
        start = max((spans[below].stop for below in allocation.below), default=0)
        size = dims.substitute(allocation.buffer.nbytes, values)
        spans[allocation.buffer] = range(start, start + size)
    return spans


@given(buffers, st.integers(0, 1000), st.integers(0, 1000))
def test_live_buffers_never_overlap(drawn, size_a, size_b):
    lifetimes = {Buffer(Home.ARENA, size): sorted(life) for size, *life in drawn}
    spans = lay_out(lifetimes, {a: size_a, b: size_b})
    for one, other in itertools.combinations(lifetimes, 2):
        if lifetimes[one][0] <= lifetimes[other][1] and lifetimes[other][0] <= lifetimes[one][1]:
            assert spans[one].stop <= spans[other].start or spans[other].stop <= spans[one].start


def test_a_chain_needs_room_for_two_buffers():
    lifetimes = {Buffer(Home.ARENA, a): (step, step + 1) for step in range(50)}
    assert max(span.stop for span in lay_out(lifetimes, {a: 7}).values()) == 14


def test_buffers_in_one_place_are_laid_out_once():
    """Every buffer of one chain is alive beside every buffer of the other, as in two streams."""
    lifetimes = {}
    for first in (0, 50):
        for step in range(49):
            over = (1 << step) - 1
            lifetimes[Buffer(Home.ARENA, a)] = Lifetime(0, 0, over << first, 3 << first + step)
    allocations = pack(lifetimes)
    assert len({allocation.place for allocation in allocations}) == 4
    assert max(len(allocation.below) for allocation in allocations) == 1


def test_native_code_follows_the_plan_at_sizes_far_from_the_typical():
    def tangle(x):
        transposed = T.permute(x, [1, 0])
        rows, columns = T.tanh(T.matmul(x, transposed)), T.tanh(T.matmul(transposed, x))
        totals = T.accumulate("add", T.matmul(rows, x), 0)
        return T.matmul(rows, T.matmul(T.tanh(totals), columns))

    compiled = Compiled(tangle, f32("m", "n"))
    for sizes in sweep(m=[40, 1, 9], n=[2, 50, 0]):
        compiled.compare(*compiled.samples(**sizes))


def test_memory_does_not_grow_over_ten_thousand_calls_of_varying_shapes():
    def layers(x):
        scores = T.tanh(T.matmul(x, T.permute(x, [1, 0])))
        return T.matmul(T.tanh(T.accumulate("add", scores, 0)), x)

    compiled = Compiled(layers, f32("m", "n"))
    executor, rng = Executor(compiled.program, 1), np.random.default_rng(0)
    [context] = executor._idle
    layout = compiled.program.data.view(np.int64)
    cells = layout[layout[Layout.TABLE] // 8 :][: layout[Layout.CELLS]]

    def blocks_after(m, n):
        executor.run({"x0": np.ones((m, n), np.float32)})
        return [context.frame[cell : cell + 2].tolist() for cell in cells]

    largest = blocks_after(40, 40)
    assert sum(capacity for _, capacity in largest) > 2 * 40 * 40 * 4
    for m, n in rng.integers(0, 41, (10_000, 2)):
        assert blocks_after(m, n) == largest
