import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import Compiled, Input, assert_close, f32, weights

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.runtime.executor import Executor


@pytest.fixture(scope="module")
def network():
    def layers(x):
        return T.softmax(T.matmul(T.tanh(T.matmul(x, weights(64, 96))), weights(96, 64)), 1)

    return Compiled(layers, f32("m", 64))


def case(network, rows):
    [x] = network.samples(m=rows)
    return {"x0": x}, network.evaluate(x)[0]


def test_runs_from_several_threads(network):
    executor = Executor(network.program, 3)

    def work(rows):
        feed, want = case(network, rows)
        for _ in range(40):
            outputs = executor.try_run(feed)
            assert_close((outputs or executor.run(feed))[0], want)
            assert_close(executor.run(feed)[0], want)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [300, 1, 170, 500, 33, 250]))


def test_the_number_of_threads_does_not_change_the_answer(network):
    feed, _ = case(network, 500)
    one, *others = (Executor(network.program, n).run(feed)[0] for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other, one)


def test_idle_workers_sleep_and_wake(network):
    executor, (feed, want) = Executor(network.program, 3), case(network, 500)
    executor.run(feed)

    def busy_seconds():
        start = time.process_time()
        time.sleep(0.05)
        return time.process_time() - start

    assert any(busy_seconds() < 0.002 for _ in range(100))
    assert_close(executor.run(feed)[0], want)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own(network):
    executor, (feed, _) = Executor(network.program, 3), case(network, 500)
    [want] = executor.run(feed)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            agrees = all(np.array_equal(executor.run(feed)[0], want) for _ in range(20))
            os._exit(0 if agrees and len(os.listdir("/proc/self/task")) >= 3 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_outputs_share_memory_with_nothing():
    def twins(x):
        y, fixed = T.exp(x), weights(4)
        return x, x, T.reshape(x, [x.size]), y, y, T.narrow(y, 0, 0, 1), fixed, fixed

    compiled = Compiled(twins, f32(3, "n"))
    executor, [x] = Executor(compiled.program, 1), compiled.samples(n=5)
    outputs = [*executor.run({"x0": x}), *executor.run({"x0": x})]
    for one, other in itertools.combinations([x, compiled.program.data, *outputs], 2):
        assert not np.shares_memory(one, other)
    for got, want in zip(outputs, 2 * compiled.evaluate(x), strict=True):
        assert got.flags.writeable
        assert_close(got, want)


def cube(x):
    return T.expand(T.reduce("add", x, [0, 1]), [x.shape[0]] * 3)


@pytest.mark.parametrize("size", [2**16, 2**21, 2**22, 2**40])
@pytest.mark.parametrize(
    "function", [cube, lambda x: T.reduce("max", T.accumulate("add", cube(x), 0), [0, 1, 2])]
)
def test_absurd_sizes_give_an_error_and_leave_the_executor_usable(function, size):
    compiled = Compiled(function, f32("m", "n"))
    with pytest.raises(errors.RuntimeException, match="not enough memory"):
        compiled.run(np.empty((size, 0), np.float32))
    compiled.compare(*compiled.samples(m=3, n=2))


def test_reference_counts_do_not_drift():
    compiled = Compiled(lambda x, at: T.take(x, at, 0), f32("n"), Input(("k",), T.I64))
    executor = Executor(compiled.program, 1)
    x, good, bad = np.ones(4, np.float32), np.array([1, 2]), np.array([9])
    feeds = [{"x0": x, "x1": at} for at in (good, bad, good.astype(np.int32), None)]

    def counts():
        return list(map(sys.getrefcount, [x, good, bad, x.dtype, *feeds]))

    before = counts()
    for _ in range(100):
        assert [type(executor.try_run(feed)) for feed in feeds] == [list, bytes, *[type(None)] * 2]
    assert counts() == before
    output, fresh = executor.try_run(feeds[0])[0], np.empty(2)
    assert sys.getrefcount(output) == sys.getrefcount(fresh)
