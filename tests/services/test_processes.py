import multiprocessing
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import assert_same, parse
from services.subjects import (
    PATIENCE,
    case,
    in_background,
    in_child,
    is_right,
    loops,
    network,
    open_session,
    run_python,
    thread_ids,
    trips,
)

import onnxjit

EXAMPLE = Path(__file__).parents[2] / "examples/score_with_dask.py"


@pytest.fixture
def path(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_a_child_starts_its_threads_when_it_has_work_for_them():
    def serve(generations):
        assert is_right(session, rows=1)
        assert len(thread_ids()) == 1
        assert is_right(session)
        assert len(thread_ids()) == 3
        if generations:
            in_child(partial(serve, generations - 1))

    session = open_session(network())
    in_child(partial(serve, 1))


def test_a_fork_may_come_in_the_middle_of_a_run():
    def parent():
        want = session.run(None, trips(2, 3, rows=500))
        in_background(session.run, None, trips(2**62, 2**62, rows=500))
        for _ in range(10):
            time.sleep(0.01)
            in_child(partial(child, want))

    def child(want):
        assert_same(session.run(None, trips(2, 3, rows=500)), want, 0, 0)
        assert len(thread_ids()) == 3
        assert type(session._programs.fast_path(trips(1, 1))) is list

    session = open_session(loops())
    in_child(parent)


def test_a_fork_waits_for_a_compile():
    is_open, is_compiling = threading.Event(), threading.Event()

    def dawdle(done, total):
        if is_open.is_set() and not is_compiling.is_set():
            is_compiling.set()
            time.sleep(0.1)

    def child():
        assert len(session._programs.compiled) == 2
        assert is_right(session, shifts=1)
        other = in_background(lambda: answers.append(is_right(open_session(network("Abs")), 0)))
        other.join()
        assert answers == [True]

    session, answers = open_session(network(), on_compile_progress=dawdle), []
    is_open.set()
    compiler = in_background(is_right, session, 9, 1)
    assert is_compiling.wait(PATIENCE)
    in_child(child)
    compiler.join()


def test_children_draw_random_numbers_of_their_own(tmp_path):
    def draw():
        with (tmp_path / "draws").open("a") as file:
            print(session.run(None, {}), file=file)

    session = open_session(parse("m () => (float[4] y) { y = RandomUniform<shape = [4]>() }"))
    in_child(draw)
    in_child(draw)
    draw()
    assert len(set((tmp_path / "draws").read_text().splitlines())) == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_session_travels_to_a_pool_of_processes(path, method):
    session = onnxjit.InferenceSession(path)
    feeds, wanted = zip(*map(case, [1, 50, 900]), strict=True)
    with multiprocessing.get_context(method).Pool(2) as pool:
        answers = pool.map_async(partial(session.run, None), feeds).get(PATIENCE)
    assert_same(answers, [[want] for want in wanted], atol=1e-4)


def test_the_dask_example_scores_every_row_in_order(tmp_path):
    onnx.save(parse("m (float[n,3] x) => (float[n,3] y) { y = Softmax(x) }"), tmp_path / "m.onnx")
    rows = np.random.default_rng(0).standard_normal((25_000, 3), np.float32)
    np.save(tmp_path / "rows.npy", rows)
    run_python(EXAMPLE, *(tmp_path / name for name in ("m.onnx", "rows.npy", "scores.npy")))
    assert_same(np.load(tmp_path / "scores.npy"), np.exp(rows) / np.exp(rows).sum(1, keepdims=True))


EXIT_IN_MID_RUN = """
import sys, threading, time
import numpy as np, onnxjit

onnxjit.host_operator("services", "Visit")(lambda x: x)
for path in sys.argv[1:]:
    session = onnxjit.InferenceSession(path, onnxjit.SessionOptions(intra_op_num_threads=3))

    def serve(session, trips):
        while True:
            session.run(None, {"x": np.ones((300, 64), "f"), "m": trips, "n": trips})

    for trips in (2**62, 30, 1):
        threading.Thread(target=serve, args=(session, np.array(trips)), daemon=True).start()
time.sleep(0.1)
print("done")
"""


def test_the_interpreter_ends_while_daemon_threads_run(tmp_path):
    for last in ("Tanh", "services.Visit"):
        onnx.save(loops(last), tmp_path / f"{last}.onnx")
    assert run_python("-c", EXIT_IN_MID_RUN, *tmp_path.glob("*.onnx")) == "done\n"


FIVE_HUNDRED_SESSIONS = """
import ctypes, gc, os, sys
import numpy as np, onnxjit

class Heap(ctypes.Structure):
    _fields_ = [(f"f{n}", ctypes.c_size_t) for n in range(10)]

libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Heap

def resources(sessions):
    x = np.ones((600, 64), "f")
    for _ in range(sessions):
        onnxjit.InferenceSession(sys.argv[1]).run(None, {"x": x, "shift": x})
    gc.collect()
    heap = libc.mallinfo2()
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "[heap]" not in line]
    return np.array([
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        sum(int(end, 16) - int(start, 16) for start, end in spans) // 4096,
        sys.getallocatedblocks(),
        heap.f4 + heap.f7,  # the bytes in use
    ])

# The median overlooks one of Python's tables that grows once.
counts = [resources(sessions) for sessions in (10, 100, 100, 100, 100, 100)]
print(*np.median(np.diff(counts, axis=0), axis=0))
"""


def test_five_hundred_sessions_leave_nothing_behind(path, monkeypatch):
    # Freed blocks that wait in a thread's cache would count as in use.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    growth = run_python("-c", FIVE_HUNDRED_SESSIONS, path)
    descriptors, threads, pages, objects, heap_bytes = map(float, growth.split())
    assert descriptors == threads == 0
    assert max(pages, objects, heap_bytes / 32) < 100, f"for each hundred: {growth}"


FORK_DURING_THE_FIRST_LOAD = """
import gc, os, signal, sys, threading, time, onnxjit

threading.Thread(target=onnxjit.InferenceSession, args=[sys.argv[1]]).start()
while "onnx" not in sys.modules:
    time.sleep(0.001)
if os.fork() == 0:
    signal.alarm(60)
    onnxjit.InferenceSession(open(sys.argv[1], "rb").read())
    os._exit(0 if gc.isenabled() else 1)
print(os.wait()[1])
"""


def test_a_fork_may_come_while_another_thread_imports_the_compiler(path):
    assert run_python("-c", FORK_DURING_THE_FIRST_LOAD, path) == "0\n"


def test_runs_reuse_the_memory_of_outputs_that_were_dropped(tmp_path):
    model = parse("m (float[n] x) => (float[n] y, float[n] z) { y = Abs(x) z = Neg(x) }")
    onnx.save(model, tmp_path / "m.onnx")
    script = f"""
import resource, numpy, onnxjit
session, feed = onnxjit.InferenceSession({str(tmp_path / "m.onnx")!r}), numpy.ones(500_000, "f")
for length in range(400_000, 400_100):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    session.run(None, {{"x": feed[:length]}})
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    run_python("-c", script)  # so that the next process compiles nothing
    assert int(run_python("-c", script)) < 50
