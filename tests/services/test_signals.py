import os
import signal
import threading
import time

import numpy as np
import pytest
from models import assert_same, floats, parse
from services.subjects import (
    FOREVER,
    in_background,
    in_child,
    is_right,
    loops,
    network,
    open_session,
    trips,
)

import onnxjit


def send_soon(number=signal.SIGINT):
    threading.Timer(0.03, os.kill, [os.getpid(), number]).start()


def interrupt(session, feed):
    with pytest.raises(KeyboardInterrupt):
        send_soon()
        session.run(None, feed)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("last", ["Tanh", "services.Visit"])
def test_ctrl_c_ends_a_loop_on_any_thread_and_leaves_the_session_usable(last, threads):
    def serve():
        want = session.run(None, trips(2, 3))
        for feed in (
            trips(FOREVER, 1),
            trips(1, FOREVER),
            trips(FOREVER, FOREVER, rows=500),
            trips(FOREVER, 0) | {"n": 0},  # not for the fast path
        ):
            interrupt(session, feed)
            assert_same(session.run(None, trips(2, 3)), want, 0, 0)

    session = open_session(loops(last), threads)
    in_child(serve)


def test_ctrl_c_ends_a_long_run_before_its_last_step():
    def serve():
        binding, y = session.io_binding(), np.full((1500, 1500), 7, np.float32)
        binding.bind_cpu_input("x0", floats(1500, 1500))
        binding.bind_ortvalue_output("x200", onnxjit.OrtValue.ortvalue_from_numpy(y))
        with pytest.raises(KeyboardInterrupt):
            send_soon()
            session.run_with_iobinding(binding)
        assert (y == 7).all()

    products = " ".join(f"x{n + 1} = MatMul(x{n}, x0)" for n in range(200))
    session = open_session(parse(f"m (float[n,n] x0) => (float[n,n] x200) {{ {products} }}"), 1)
    in_child(serve)


def test_the_users_handler_runs_during_the_run_and_decides_its_fate():
    def serve():
        calls, want = [], session.run(None, trips(2, 3))

        def handler(number, frame):
            calls.append(session.run(None, trips(2, 3)))
            if len(calls) == 3:
                raise TimeoutError("enough")
            send_soon()

        signal.signal(signal.SIGINT, handler)
        with pytest.raises(TimeoutError, match="enough"):
            send_soon()
            session.run(None, trips(FOREVER, FOREVER))
        assert signal.getsignal(signal.SIGINT) is handler
        assert_same(calls, [want] * 3, 0, 0)

    session = open_session(loops())
    in_child(serve)


def test_a_handler_that_returns_does_not_change_the_answer():
    def serve():
        def handler(number, frame):
            keep_going[...] = False

        keep_going = np.array(True)
        signal.signal(signal.SIGUSR1, handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        assert session.run(None, {"flags": keep_going.reshape(1), "x": np.array(5)}) == [5]

    # The loop reads its input in place, so only a handler that runs in mid-run can end it.
    text = """m (bool[n] flags, int64 x) => (int64 y) <bool yes = {1}, int64 one = {1}> {
        y = Loop(, yes, x) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
            at = Mod(i, one)
            d = Gather(flags, at)
            t = Identity(s)
        }>
    }"""
    session = open_session(parse(text))
    in_child(serve)


def test_ctrl_c_during_a_compile_leaves_the_session_usable():
    def serve():
        presses, answers = [], []

        def press(done, total):
            if presses:
                signal.raise_signal(presses.pop())

        session = open_session(network(), on_compile_progress=press)
        presses.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            is_right(session, shifts=1)
        in_background(lambda: answers.append(is_right(session, shifts=1))).join()
        assert answers == [True]

    in_child(serve)


def test_ctrl_c_leaves_the_runs_of_other_threads_alone():
    def serve():
        other = in_background(session.run, None, trips(FOREVER, 1))
        interrupt(session, trips(FOREVER, 1))
        time.sleep(0.2)
        assert other.is_alive()

    session = open_session(loops())
    in_child(serve)
