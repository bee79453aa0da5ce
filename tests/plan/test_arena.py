import itertools

from hypothesis import given
from hypothesis import strategies as st
from native import Compiled, f32, sweep

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.lower.steps import Buffer, Home
from onnxjit.plan.arena import pack

a, b = dims.symbol("a"), dims.symbol("b", guess=4)
steps = st.integers(0, 12)
buffers = st.lists(st.tuples(st.sampled_from([0, 1, 64, 500, a, b, 3 * a, a * b]), steps, steps))


def lay_out(lifetimes, values):
    """Each buffer's bytes, when it is put just above those that lie below it."""
    spans = {}
    for allocation in pack(lifetimes):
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


def test_native_code_follows_the_plan_at_sizes_far_from_the_typical():
    def tangle(x):
        transposed = T.permute(x, [1, 0])
        rows, columns = T.tanh(T.matmul(x, transposed)), T.tanh(T.matmul(transposed, x))
        totals = T.accumulate("add", T.matmul(rows, x), 0)
        return T.matmul(rows, T.matmul(T.tanh(totals), columns))

    compiled = Compiled(tangle, f32("m", "n"))
    for sizes in sweep(m=[40, 1, 9], n=[2, 50, 0]):
        compiled.compare(*compiled.samples(**sizes))
