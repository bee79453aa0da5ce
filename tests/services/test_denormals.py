import ctypes
import signal

import numpy as np
import pytest
from models import parse, with_dead_column
from services.subjects import FOREVER, in_child, loops, open_session, trips

import onnxjit

TINY = np.full(2_000_000, 1e-40, np.float32)
DOUBLE = "m (float[n] x) => (float[n] y) { y = Add(x, x) }"


def this_thread_is_exact():
    return (TINY[:8] + TINY[:8]).view(np.int32).all()


@pytest.fixture
def flushing(monkeypatch):
    def flushing(model):
        with monkeypatch.context() as patch:
            patch.setenv("ONNXJIT_DENORMAL_AS_ZERO", "1")
            return open_session(model)

    return flushing


def test_each_session_on_a_pool_has_its_own_mode(flushing):
    exact, flushed = open_session(parse(DOUBLE)), flushing(parse(DOUBLE))
    for _ in range(10):
        assert not flushed.run(None, {"x": TINY})[0].any()
        assert this_thread_is_exact()
        assert (exact.run(None, {"x": TINY})[0] == 2 * TINY).all()


def test_tiny_weights_and_products_count_as_zero(flushing):
    text = """m (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1e-30, 0, 0, 1e-20}> {
        shrink = Constant<value_floats = [1e-10, 1.0]>()
        tiny = Mul(w, shrink)
        y = MatMul(x, tiny)
    }"""
    feed = {"x": np.array([[1e30, 1e-20]] * 9, np.float32)}
    assert open_session(parse(text)).run(None, feed)[0].all()
    assert not flushing(parse(text)).run(None, feed)[0].any()


@pytest.mark.parametrize(
    ("shape", "live", "dead", "entry", "is_flushed"),
    [
        ((64, 64), 0.1, 1e-40, None, True),
        ((64, 64), 0.1, 1e-40, "0", False),
        ((64, 64), 1e-20, 1e-40, None, False),
        ((64, 64), 0.1, 1e-37, None, False),
        ((4, 8), 0.1, 1e-40, None, False),
    ],
)
def test_only_a_model_with_dead_weights_is_flushed_unasked(shape, live, dead, entry, is_flushed):
    entries = {"session.set_denormal_as_zero": entry} if entry else {}
    session = open_session(with_dead_column(shape, live, dead), config_entries=entries)
    [y] = session.run(None, {"x": np.full((3, shape[0]), 1e-3, np.float32)})
    np.testing.assert_allclose(y[:, 1:], shape[0] * 1e-3 * live, rtol=1e-5)
    assert y[:, 0].any() != is_flushed
    assert this_thread_is_exact()


def test_python_never_runs_in_the_sessions_mode(flushing, hooks):
    def serve():
        def handler(number, frame):
            raise TimeoutError(this_thread_is_exact())

        seen = []
        hooks.append(lambda: seen.append(this_thread_is_exact()))
        flushing(loops("services.Visit")).run(None, trips(20, 20))
        assert seen == [True] * 40
        session = flushing(loops())
        signal.signal(signal.SIGVTALRM, handler)
        with pytest.raises(TimeoutError, match="True"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            session.run(None, trips(FOREVER, 0))
        assert this_thread_is_exact()

    in_child(serve)


def test_workers_follow_a_mode_that_the_caller_chose():
    def serve():
        session.run(None, feed)
        toward_zero = 0xC00000 if ctypes.CDLL("libm.so.6").fesetround(0xC00) else 0xC00  # Arm, x86
        assert ctypes.CDLL("libm.so.6").fesetround(toward_zero) == 0
        for _ in range(10):
            assert (session.run(None, feed)[0] == 1).all()

    session = open_session(parse("m (float[n] x, float b) => (float[n] y) { y = Add(x, b) }"))
    feed = {"x": np.ones(2_000_000, np.float32), "b": np.array(1e-7, np.float32)}
    assert (session.run(None, feed)[0] > 1).all()
    in_child(serve)


def test_a_setting_that_is_neither_on_nor_off_is_refused(monkeypatch):
    monkeypatch.setenv("ONNXJIT_DENORMAL_AS_ZERO", "yes")
    with pytest.raises(onnxjit.InvalidArgument, match="ONNXJIT_DENORMAL_AS_ZERO must be 0 or 1"):
        open_session(parse(DOUBLE))


@pytest.mark.parametrize(("entry", "variable"), ["01", "10"])
def test_the_sessions_entry_beats_the_environment(monkeypatch, entry, variable):
    monkeypatch.setenv("ONNXJIT_DENORMAL_AS_ZERO", variable)
    session = open_session(parse(DOUBLE), config_entries={"session.set_denormal_as_zero": entry})
    assert session.run(None, {"x": TINY})[0].any() == (entry == "0")
