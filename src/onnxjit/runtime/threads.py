"""The process's one pool of native threads."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from pathlib import Path

from onnxjit.runtime import memory
from onnxjit.runtime.frame import Pool, Seat
from onnxjit.runtime.image import Image, LoadedImage, libc

MOST_THREADS = 256


def available_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            texts = [Path("/sys/fs/cgroup", name).read_text() for name in files]
            quota, period = map(int, " ".join(texts).split())
        except (OSError, ValueError):  # no such file, or no limit
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


class ThreadPool:
    """Seat 0 is the caller's. A seat with no thread is harmless: others take its tasks."""

    def __init__(self, support: Image) -> None:
        self.support = LoadedImage(support, {})
        self.words = memory.words(Pool.SEATS + MOST_THREADS * Seat.SIZE)
        self._started = self._wanted = 1
        self._lock = threading.Lock()
        # Its threads outlive the interpreter, so their code and memory must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=self._restart)

    def grow_to(self, threads: int) -> None:
        with self._lock:
            self._wanted = max(self._wanted, threads)
            while self._started < self._wanted and self._start_thread(self._started):
                self._started += 1

    def _start_thread(self, number: int) -> bool:
        seat = self.words[Pool.SEATS + number * Seat.SIZE :]
        seat[Seat.POOL], seat[Seat.NUMBER] = self.words.ctypes.data, number
        work = ctypes.c_void_p(self.support.exports["onnxjit_work"])
        handle, argument = ctypes.c_void_p(), ctypes.c_void_p(seat.ctypes.data)
        return bool(libc.pthread_create(ctypes.byref(handle), None, work, argument) == 0)

    def _restart(self) -> None:
        self.words[:] = 0  # zeros are also an unlocked mutex and an idle condition
        self._started, self._lock = 1, threading.Lock()
        self.grow_to(self._wanted)


_pools: dict[bytes, ThreadPool] = {}


def pool_for(support: Image) -> ThreadPool:
    if support.code not in _pools:
        _pools.setdefault(support.code, ThreadPool(support))
    return _pools[support.code]
