"""The threads behind `run_async`."""

import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from onnxjit.runtime.threads import available_cores


def start(run: Callable[[], list[Any]], report: Callable[[list[Any], str], None]) -> None:
    """`report` gets the outputs and "", or else no outputs and the error's message."""
    _workers(os.getpid()).submit(_run_and_report, run, report)


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(available_cores(), "onnxjit-async")


def _run_and_report(run: Callable[[], list[Any]], report: Callable[[list[Any], str], None]) -> None:
    try:
        outputs, error = run(), ""
    except Exception as failure:
        outputs, error = [], str(failure) or repr(failure)
    try:
        report(outputs, error)
    except Exception:
        traceback.print_exc()  # no caller is left to raise it to
