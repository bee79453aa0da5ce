import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from models import parse
from services.subjects import (
    PATIENCE,
    in_child,
    is_right,
    network,
    open_session,
    settled_threads,
    thread_ids,
)


@pytest.mark.parametrize("last", ["Identity", "services.Visit"])
def test_threads_go_on_while_one_compiles_the_general_program(last):
    is_open, is_compiling, others_are_done = (threading.Event() for _ in range(3))

    def hold_up(done, total):
        if is_open.is_set():
            is_compiling.set()
            assert others_are_done.wait(PATIENCE)

    session = open_session(network(last), on_compile_progress=hold_up)
    is_open.set()
    with ThreadPoolExecutor(6) as callers:
        general = [callers.submit(is_right, session, rows, 1) for rows in (5, 700)]
        assert is_compiling.wait(PATIENCE)
        try:
            assert all(callers.map(is_right, [session] * 50, range(1, 1000, 20)))
        finally:
            others_are_done.set()
        assert all(run.result() for run in general)
        assert all(callers.map(is_right, [session] * 50, range(1, 1000, 20), [1, None] * 25))


def test_quick_runs_of_many_threads_keep_apart():
    """Without a GIL, their calls overlap anywhere."""
    session = open_session(parse("m (float[n] x) => (float[n] y) { y = Add(x, x) }"))

    def are_right(size):
        x = np.full(size, size, np.float32)
        expected = (x + x).tobytes()
        return all(session.run(None, {"x": x})[0].tobytes() == expected for _ in range(50_000))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(are_right, [3, 6, 9]))


def test_a_feed_that_is_declined_keeps_no_reference():
    session = open_session(parse("m (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    x = np.ones(3, np.float32)
    session.run(None, {"a": x, "b": x})
    references = sys.getrefcount(x)
    assert session.run(None, {"a": x, "b": [1, 2, 3]})[0].tolist() == [2, 3, 4]
    with suppress(ValueError):
        session.run(None, {"a": x, "c": x})
    gc.collect()
    assert sys.getrefcount(x) == references


def test_host_steps_of_different_runs_overlap(hooks):
    session = open_session(network("services.Visit"))
    hooks.append(threading.Barrier(4, timeout=PATIENCE).wait)
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, [session] * 4, [1, 20, 300, 900]))


def test_sessions_share_one_pool():
    def serve():
        sessions = [open_session(network(), threads) for threads in (4, 2, 3, 1, 4, 4)]
        assert all(map(is_right, sessions))
        assert settled_threads(4)
        with ThreadPoolExecutor(6) as callers:
            assert all(callers.map(is_right, sessions * 10, range(500, 560)))

    in_child(serve)


def test_an_idle_pool_is_never_scheduled():
    def workers():
        """Each one's state, and how often it has been on a core."""
        others = sorted(thread_ids() - {str(threading.get_native_id())})
        texts = [Path("/proc/self/task", name, "status").read_text() for name in others]
        return [[n for n in text.splitlines() if "ctxt" in n or "State" in n] for text in texts]

    def serve():
        assert is_right(session)
        while not all("sleeping" in state for state, *_ in workers()):
            time.sleep(0.01)
        before = workers()
        time.sleep(0.3)
        assert workers() == before and len(before) == 2
        assert is_right(session)

    session = open_session(network())
    in_child(serve)
