"""The process's one pool of native threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import cgroups, memory
from onnxjit.runtime.frame import Pool, Seat, Worker
from onnxjit.runtime.image import Image, LoadedImage, libc, new_pages

MOST_THREADS = 256
COUNT_VARIABLES = ("ONNXJIT_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS")
_HELPER_BYTES = 136 << 20
"""The address space for a new thread's stack, and for the C library to align a heap for it."""


def available_cores() -> int:
    """As many as the environment says, or else as the affinity and the container's quota allow."""
    for name in COUNT_VARIABLES:
        text = os.environ.get(name, "").strip() or "0"
        if not text.isdecimal():
            raise errors.InvalidArgument(f"{name} must be a number of threads, not {text!r}")
        if int(text):
            return int(text)
    return min([len(os.sched_getaffinity(0)), *cgroups.quotas()])


def start_helpers(work: Callable[[], None], count: int) -> list[threading.Thread]:
    """Up to `count` Python threads; perhaps none, if the system is short of threads or of memory.

    A thread that starts with no room for a heap of its own hangs its starter or aborts the process.
    """
    helpers: list[threading.Thread] = []
    with suppress(errors.RuntimeException, RuntimeError):
        for _ in range(count):
            new_pages((len(helpers) + 1) * _HELPER_BYTES, protection=0).close()
            helper = threading.Thread(target=work)
            helper.start()
            helpers.append(helper)
    return helpers


class ThreadPool:
    """Seat 0 is the caller's. A seat with no thread is harmless: others take its tasks."""

    def __init__(self, support: Image) -> None:
        self.support = LoadedImage(support, {})
        self.words = memory.words(Pool.SEATS + MOST_THREADS * Seat.SIZE)
        self._started = 1
        self._reset()
        # Its threads outlive the interpreter, so their code and memory must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=self._reset)

    def grow_to(self, threads: int) -> None:
        with self._lock:
            while self._started < threads and self._start_thread(self._started):
                self._started += 1

    def _start_thread(self, number: int) -> bool:
        work, handle = ctypes.c_void_p(int(self.words[Pool.WORK])), ctypes.c_void_p()
        seat = ctypes.c_void_p(self._seat(number).ctypes.data)
        return bool(libc.pthread_create(ctypes.byref(handle), None, work, seat) == 0)

    def _seat(self, number: int) -> NDArray[np.int64]:
        seat = self.words[Pool.SEATS + number * Seat.SIZE :]
        seat[Seat.POOL], seat[Seat.NUMBER] = self.words.ctypes.data, number
        return seat

    def _reset(self) -> None:
        """A forked child starts each thread again when it first has a task for it."""
        self._lock = threading.Lock()
        self.words[:] = 0  # zeros are also an unlocked mutex and an idle condition
        self.words[Pool.WORK] = self.support.exports["onnxjit_work"]
        self.words[Pool.MAIN_THREAD] = threading.main_thread().ident or 0
        for number in range(1, self._started):
            self._seat(number)[Seat.STATE] = Worker.LOST


_pools: dict[bytes, ThreadPool] = {}


def pool_for(support: Image) -> ThreadPool:
    if support.code not in _pools:
        _pools.setdefault(support.code, ThreadPool(support))
    return _pools[support.code]
