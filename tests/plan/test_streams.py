import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import Input, assert_close, f32, sweep, weights

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.plan.streams import MOST_STREAMS
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.frame import Frame

PATIENCE = 60


def layer(x, seed=0):
    return T.tanh(T.matmul(x, weights(x.shape[-1], 32) * (0.1 + seed / 1000)))


def towers(x, count=4):
    x = layer(x)
    return layer(T.concat([layer(layer(x, n), n) for n in range(count)], 1))


def on_host(function, x, shape=None):
    return T.host_call(function, [x], [(shape or x.shape, T.F32)])[0]


def repeated(x, trips, seed=0):
    def body(trip, states, arguments):
        return [T.constant(np.array(True)), layer(states[0], seed)]

    return T.loop(trips, T.constant(np.array(True)), [x], [], body)[0]


def streams(plan):
    return [step.stream for step in plan.outline.steps]


def test_branches_get_streams_between_two_barriers(planned):
    plan = planned(towers, f32("m", 32), parallel=True)
    assert sorted(streams(plan)) == [0, 0, 0, 0, 1, 1, 2, 2, 3, 3]
    assert [step.stage for step in plan.outline.steps] == [0, *[1] * 8, 2]
    for sizes in sweep(m=[0, 1, 50, 2000]):
        plan.compiled.compare(*plan.compiled.samples(**sizes))


def test_branches_that_are_summed_one_by_one_all_overlap(planned):
    def model(x):
        return sum(layer(layer(layer(x, n), n), n) for n in range(5))

    plan = planned(model, f32(3, 32), parallel=True)
    assert set(streams(plan)) == set(range(5))
    plan.compiled.compare(*plan.compiled.samples())


def test_branches_share_one_stream_by_default(planned):
    assert set(streams(planned(towers, f32("m", 32)))) == {0}


def test_a_piece_of_a_join_waits_for_the_piece_that_it_reads(planned):
    def model(x):
        first = layer(x)
        return layer(T.concat([first, layer(first, 1), layer(x, 2)], 1))

    plan = planned(model, f32("m", 32), parallel=True)
    assert streams(plan) == [0, 0, 1, 0]
    plan.compiled.compare(*plan.compiled.samples(m=200))


def test_more_branches_than_streams(planned):
    plan = planned(lambda x: towers(x, MOST_STREAMS + 3), f32(3, 32), parallel=True)
    assert len(set(streams(plan))) == MOST_STREAMS
    plan.compiled.compare(*plan.compiled.samples())


@pytest.mark.parametrize("seed", range(4))
def test_tangled_graphs_give_the_sequential_answer_every_time(planned, seed):
    def tangle(x):
        rng, values = np.random.default_rng(seed), [x]
        for number in range(60):
            a, b = (values[n] for n in rng.integers(max(0, len(values) - 8), len(values), 2))
            values.append(T.tanh(layer(a, number) + b))
        return values[-6:]

    plan = planned(tangle, f32("m", 32), parallel=True)
    assert any(step.waits_for for step in plan.outline.steps)
    in_order = planned(tangle, f32("m", 32)).compiled
    for rows in (2, 700):
        [x] = in_order.samples(m=rows)
        wanted = in_order.run(x)
        for threads in [1, 2, 5] * 8:
            np.testing.assert_array_equal(plan.compiled.run(x, threads=threads), wanted)


@pytest.mark.parametrize("parallel", [False, True])
def test_independent_loops_overlap(planned, parallel):
    def model(x, trips):
        return repeated(x, trips, 1) + repeated(x, trips, 2)

    plan = planned(model, f32("m", 32), Input((), T.I64), parallel=parallel)
    assert set(streams(plan)) == {0, 1}
    for rows in (1, 900):
        plan.compiled.compare(plan.compiled.samples(m=rows)[0], np.array(5))


def test_streams_within_loops_and_branches(planned):
    def model(x, trips, flag):
        def body(trip, states, arguments):
            return [T.constant(np.array(True)), towers(states[0], 2)]

        def looped(x):
            return T.loop(trips, T.constant(np.array(True)), [x], [], body)[0]

        [chosen] = T.branch(flag, [x], lambda a: [towers(a[0], 3)], lambda a: [layer(a[0])])
        return looped(chosen + looped(x))

    plan = planned(model, f32("m", 32), Input((), T.I64), Input((), T.BOOL), parallel=True)
    for sizes in sweep(m=[1, 400], flag=[False, True]):
        x = plan.compiled.samples(**sizes)[0]
        plan.compiled.compare(x, np.array(3), np.array(sizes["flag"]))


@pytest.mark.parametrize("shape", [None, (None, 32)], ids=["known size", "size that is data"])
def test_host_steps_run_at_the_same_time(planned, shape):
    meeting = threading.Barrier(2)

    def meet(x):
        meeting.wait(PATIENCE)
        return -x

    plan = planned(
        lambda x: [layer(on_host(meet, layer(x, n), shape)) for n in range(2)],
        f32(4, 32),
        parallel=True,
    )
    [x] = plan.compiled.samples()
    outputs = plan.compiled.run(x, threads=2)
    meeting = threading.Barrier(1)
    for got, want in zip(outputs, plan.compiled.evaluate(x), strict=True):
        assert_close(got, want)


def test_host_steps_that_make_python_objects_take_turns(planned):
    def model(x):
        spellings = (lambda a: a.astype(str), lambda a: (-a).astype(str))
        return [T.host_call(spell, [x], [(x.shape, T.OBJECT)])[0] for spell in spellings]

    steps = planned(model, f32(4), parallel=True).outline.steps
    first, second = (step for step in steps if hasattr(step.step, "call"))
    assert first.stream == second.stream or first.stage != second.stage


def test_a_run_gets_through_while_the_pool_is_busy(planned):
    inner = planned(towers, f32(300, 32), parallel=True).compiled

    def model(x):
        return [on_host(lambda a: inner.run(a, threads=3)[0], x), towers(x)]

    outer = planned(model, f32(300, 32), parallel=True).compiled
    [x] = outer.samples()
    with ThreadPoolExecutor(4) as callers:
        for nested, direct in callers.map(lambda _: outer.run(x, threads=3), range(40)):
            assert_close(nested, direct)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failure_stops_every_stream(planned, threads):
    followers = []

    def refuse_negative(x):
        if x[0, 0] < 0:
            raise ValueError("it is negative")
        return x

    def follow(x):
        followers.append(x)
        return x

    def model(x, trips):
        return on_host(follow, on_host(refuse_negative, x)), repeated(x, trips)

    compiled = planned(model, f32(2, 32), Input((), T.I64), parallel=True).compiled
    x = np.ones((2, 32), np.float32)
    with pytest.raises(errors.Fail, match="it is negative"):
        compiled.run(-x, np.array(2**62), threads=threads)
    assert not followers
    np.testing.assert_array_equal(compiled.run(x, np.array(1), threads=threads)[0], x)


def test_a_bad_index_in_a_stream_is_reported(planned):
    def model(x, index):
        return towers(x), layer(T.take(layer(x, 9), index, 0))

    compiled = planned(model, f32(4, 32), Input((1,), T.I64), parallel=True).compiled
    with pytest.raises(errors.InvalidArgument, match="77"):
        compiled.run(compiled.samples()[0], np.array([77]), threads=3)


@pytest.mark.parametrize("threads", [1, 3])
def test_cancelling_stops_every_stream(planned, threads):
    word = np.zeros(1, np.int64)

    def cancel(x):
        word[0] = 1
        return x

    def model(x, trips):
        return on_host(cancel, x), repeated(x, trips, 1), repeated(x, trips, 2)

    compiled = planned(model, f32(2, 32), Input((), T.I64), parallel=True).compiled
    executor = Executor(compiled.program, threads)
    executor._idle[0].frame[Frame.CANCEL] = word.ctypes.data
    with pytest.raises(errors.Fail, match="terminate"):
        executor.run({"x0": compiled.samples()[0], "x1": np.array(2**62)})
