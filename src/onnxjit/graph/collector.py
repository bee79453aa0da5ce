"""Keeping Python's cycle collector out of the compiler's way."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_resumes: list[None] = []
"""An item for each pause that is to end with the collector on."""


def _resume_in_child() -> None:
    """The thread that paused it may not exist here."""
    if _resumes:
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs are many small objects that stay alive, and each collection would walk them all."""
    was_enabled = gc.isenabled()
    if was_enabled:
        _resumes.append(None)
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            _resumes.pop()
