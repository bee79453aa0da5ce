"""The lock under which a process compiles, one model at a time.

A fork waits for it. The child would otherwise inherit half-built models, and locks of LLVM's and of
the import system's whose holders do not exist there.
"""

import os
import threading
from functools import cache


class CompilerLock:
    def __init__(self) -> None:
        self._lock = threading.RLock()

    def acquire(self, *, blocking: bool = True) -> bool:
        _hold_during_forks(self._lock)
        return self._lock.acquire(blocking)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *failure: object) -> None:
        self.release()


@cache
def _hold_during_forks(lock: threading.RLock) -> None:
    # Later hooks run first. A fork that waited here with logging's lock would block the compiler.
    import logging  # noqa: F401

    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
