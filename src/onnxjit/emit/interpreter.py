"""Calling back into Python from a run: for host steps, and to let it handle signals.

What Python raises stops the run. It waits in the frame until the binding raises it again.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxjit import jit as k
from onnxjit.emit.clock import nanoseconds
from onnxjit.emit.pool import WORDS
from onnxjit.jit import float_mode
from onnxjit.runtime.frame import Frame, Pool, Status

_NANOSECONDS_BETWEEN_CHECKS = 100_000_000
"""Taking the GIL from a busy thread costs 5 ms."""
_LONGEST_STRIDE = 32


def call_host(target: k.Target) -> k.Routine:
    """`(frame, number)` runs a host step, on any thread."""

    def body(frame: k.Pointer, number: k.Value) -> None:
        # A daemon thread may get here after the interpreter has gone.
        with k.when(k.call_for(k.I32, "Py_IsInitialized").eq(0) & ~is_main_thread(frame)):
            frame[Frame.STATUS] = Status.CANCELLED
            k.leave()
        with _in_python(frame):
            argument = k.call_for_pointer("PyLong_FromLongLong", number)
            with k.when(argument.address.ne(0)):
                steps = frame.pointer_at(Frame.HOST_STEPS, k.U8)
                k.call("Py_DecRef", k.call_for_pointer("PyObject_CallOneArg", steps, argument))
                k.call("Py_DecRef", argument)

    return k.define("call_host", target, [WORDS, k.I64], body)


def check_signals(target: k.Target) -> k.Routine:
    """`(frame)` runs Python's signal handlers if that is due, and restarts the countdown.

    Reading the clock costs as much as a tiny step, so it is read less often while steps are quick.
    """

    def body(frame: k.Pointer) -> None:
        with k.when(~is_main_thread(frame)):
            k.leave()
        previous = frame[Frame.PERIOD]
        period = nanoseconds(coarse=True) // _NANOSECONDS_BETWEEN_CHECKS + 1
        stride = k.select(period.eq(previous), frame[Frame.STRIDE] + 1, 1)
        frame[Frame.COUNTDOWN] = frame[Frame.STRIDE] = k.smaller(stride, _LONGEST_STRIDE)
        frame[Frame.PERIOD] = period
        with k.when(period.ne(previous) & previous.ne(0)), _in_python(frame):
            k.call_for(k.I32, "PyErr_CheckSignals")

    return k.define("check_signals", target, [WORDS], body)


def is_main_thread(frame: k.Pointer) -> k.Value:
    pool = frame.pointer_at(Frame.POOL, k.I64)
    return k.call_for(k.I64, "pthread_self").eq(pool[Pool.MAIN_THREAD])


def toggle_flushing(frame: k.Pointer) -> None:
    """Go from the caller's floating-point mode to the run's, or back."""
    with k.when(frame[Frame.ADDED_MODE].ne(0)):
        float_mode.write(float_mode.read() ^ frame[Frame.ADDED_MODE])


def raise_if_python_did(frame: k.Pointer) -> None:
    with k.when(frame[Frame.RAISED].ne(0)):
        k.call("PyErr_Restore", *(frame.pointer_at(Frame.RAISED + n, k.U8) for n in range(3)))
        frame[Frame.RAISED] = 0
        k.leave(k.null())


@contextmanager
def _in_python(frame: k.Pointer) -> Iterator[None]:
    toggle_flushing(frame)
    state = k.call_for(k.I32, "PyGILState_Ensure")
    yield
    with k.when(k.call_for_pointer("PyErr_Occurred").address.ne(0)):
        k.atomic_store(frame + Frame.STATUS, Status.HOST_FAILED)
        with k.when(frame[Frame.RAISED].eq(0)):  # of two streams that fail, the first reports
            k.call("PyErr_Fetch", *(frame + (Frame.RAISED + n) for n in range(3)))
        k.call("PyErr_Clear")
    k.call("PyGILState_Release", state)
    toggle_flushing(frame)
