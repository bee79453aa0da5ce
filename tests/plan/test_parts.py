"""Rows that are divided among threads, each of which runs a whole loop on a frame of its own."""

import ctypes
import gc
import os
import signal
import threading

import numpy as np
import pytest
from native import Compiled, Input, assert_close, f32, sweep, weights

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.compiler import lower_for
from onnxjit.jit import target as targets
from onnxjit.kernels.base import THREADS
from onnxjit.lower.steps import Parts
from onnxjit.plan.batches import division_of
from onnxjit.plan.outline import outline
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.frame import Tally
from onnxjit.runtime.image import libc
from onnxjit.runtime.profile import Profile


def layer(x, trips=3, scale=1):
    """The last state and all of them, for a row of `x` at a time."""

    def trip(number, states, arguments):
        state = T.tanh(T.matmul(states[0], weights(x.shape[1], x.shape[1]) * (scale / 30)))
        return [T.always(), state, state]

    def sweep_rows(arguments):
        last, stack = T.loop(T.from_sizes(trips), T.always(), arguments, [], trip)
        return [last, T.move_axis(stack, 0, 1)]

    return T.by_rows([x], sweep_rows)


def two_layers(x):
    return [*layer(x), *layer(x, scale=2)]


def lowered(function, *inputs):
    procedures = []

    def lower_too(*parameters):
        results = function(*parameters)
        procedures.append(lower_for(T.Block(parameters, tuple(results), (), ()), targets.default()))
        return results

    Compiled(lower_too, *inputs)
    return procedures[0]


@pytest.mark.parametrize("function", [layer, two_layers])
@pytest.mark.parametrize("width", [8, 100, 300])
def test_any_number_of_rows(function, width):
    compiled = Compiled(function, f32("n", width))
    for rows in (0, 1, 2, 3, 5, 11, 35, 36, 37, 179, 180, 181, 1100):
        compiled.compare(*compiled.samples(n=rows))


def test_within_a_loop_and_within_parts():
    def nested(x):
        def trip(number, states, arguments):
            return [T.always(), *T.by_rows(states, lambda own: layer(own[0] * 2)[:1])]

        return T.loop(T.from_sizes(2), T.always(), [x], [], trip)

    compiled = Compiled(nested, f32("n", 100))
    for rows in (1, 4, 333):
        compiled.compare(*compiled.samples(n=rows))


@pytest.mark.parametrize("width", [8, 300, 1000])
def test_the_parts_cover_all_rows_and_keep_the_threads_equally_busy(width):
    [step] = (step for step in lowered(layer, f32("n", width)).steps if isinstance(step, Parts))
    for sizes in sweep(rows=[*range(1, 200), 100_000], threads=[1, 2, 3, 16]):
        values = {step.all_rows: sizes["rows"], THREADS: sizes["threads"]}
        crew, full_parts, full, last = (dims.substitute(n, values) for n in division_of(step))
        assert 1 <= crew <= sizes["threads"] and full_parts % crew == 0
        assert 0 <= full_parts * full + crew * last - sizes["rows"] < crew
        assert last <= max(1.5 * full, 64)
        if sizes["rows"] >= 8 * sizes["threads"]:
            assert crew == sizes["threads"]


def test_independent_layers_overlap_and_give_the_same_bits():
    steps = outline(lowered(two_layers, f32("n", 100)), parallel=False, sizes={}).steps
    assert [each.stream for each in steps if isinstance(each.step, Parts)] == [0, 1]
    alone, together = (Compiled(function, f32("n", 100)) for function in (layer, two_layers))
    for rows in (1, 7, 500):
        [x] = alone.samples(n=rows)
        for got, want in zip(together.run(x, threads=3), alone.run(x, threads=3), strict=False):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("rows", "in_a_part"), [(1, 1), (10, 5), (5000, 24)])
def test_an_outline_shows_one_part(rows, in_a_part):
    procedure = lowered(layer, f32("n", 100))
    sizes = {procedure.parameters[0].shape[0]: rows, THREADS: 2}
    [parts] = (s for s in outline(procedure, parallel=False, sizes=sizes).steps if s.bodies)
    assert parts.bodies[0].buffers[0].nbytes == in_a_part * 100 * 4


def test_a_failure_in_one_part_is_reported_and_spares_the_next_run():
    compiled = Compiled(
        lambda x: T.by_rows([x], lambda own: [T.take(weights(10, 4), own[0], 0)]),
        Input(("n",), T.I64),
    )
    indices = np.arange(1000) % 10
    for position in (0, 500, 999):
        with pytest.raises(errors.InvalidArgument, match="77"):
            compiled.run(np.where(np.arange(1000) == position, 77, indices), threads=3)
        assert_close(*compiled.run(indices, threads=3), *compiled.evaluate(indices))


def test_a_profile_counts_the_steps_of_all_threads():
    compiled = Compiled(layer, f32("n", 100))
    executor, profile = Executor(compiled.program, 4), Profile(compiled.program)
    executor.run({"x0": np.ones((4 * 24 * 50, 100), np.float32)}, profile=profile)
    assert sorted(set(profile.tallies[:, Tally.CALLS])) == [200, 3 * 200]


def test_each_threads_memory_is_bounded_and_is_freed():
    class Heap(ctypes.Structure):
        _fields_ = tuple((f"f{n}", ctypes.c_size_t) for n in range(10))

    def bytes_in_use():
        gc.collect()
        heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", libc))()
        return heap.f4 + heap.f7

    compiled = Compiled(lambda x: T.by_rows([x], lambda own: layer(own[0], 50)[:1]), f32("n", 100))
    x, all_states = np.ones((20_000, 100), np.float32), 20_000 * 50 * 100 * 4
    compiled.run(x, threads=3)
    before, executor = bytes_in_use(), Executor(compiled.program, 3)
    executor.run({"x0": x})
    assert 400_000 < bytes_in_use() - before < all_states / 4
    del executor
    assert bytes_in_use() - before < 100_000


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("by_signal", [False, True])
def test_a_run_can_be_stopped_in_the_middle_of_a_part(threads, by_signal):
    def endless(own):
        def trip(number, states, arguments):
            return [T.reduce("max", states[0], [0, 1]) > 0, states[0] * 1.0 + 0.0]

        return T.loop(T.from_sizes(1 << 40), T.always(), own, [], trip)

    def handler(number, frame):
        raise TimeoutError

    executor = Executor(Compiled(lambda x: T.by_rows([x], endless), f32("n", 4)).program, threads)
    x, cancel = np.ones((1000, 4), np.float32), np.zeros(1, np.int64)
    stop = (os.kill, [os.getpid(), signal.SIGUSR1]) if by_signal else (cancel.fill, [1])
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError if by_signal else errors.Fail):
            threading.Timer(0.05, *stop).start()
            executor.run({"x0": x}, cancel=cancel)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert_close(*executor.run({"x0": -x}), -x)
