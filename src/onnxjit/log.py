"""The log, with ONNX Runtime's severities. Problems are exceptions, so by default it is silent."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from onnxjit import errors
from onnxjit.options import RunOptions, SessionOptions

type Sink = Callable[[int, str, str, str, str], None]
"""Takes a severity, a category, a log's id, a place in the code and a message."""

VERBOSE, INFO, WARNING, ERROR, FATAL = range(5)


def _print(severity: int, category: str, logid: str, place: str, message: str) -> None:
    print(f"[{'VIWEF'[severity]}:{category}:{logid}] {message}", file=sys.stderr)


@dataclass
class _Default:
    severity: int = WARNING
    sink: Sink = _print


_default = _Default()


def set_default_logger_severity(severity: int) -> None:
    if not VERBOSE <= severity <= FATAL:
        raise errors.InvalidArgument(f"a severity is from 0 (verbose) to 4 (fatal), not {severity}")
    _default.severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """There are no verbose messages to choose from."""


def set_default_logger_callback(callback: Sink | None, severity: int = WARNING) -> None:
    """None sends messages to the standard error stream again."""
    if callback is not None:
        set_default_logger_severity(severity)
    _default.sink = callback or _print


def inform(message: str, session: SessionOptions, run: RunOptions | None = None) -> None:
    """A run's settings come before its session's, and those before the defaults."""
    scopes = (session,) if run is None else (run, session)
    levels = (scope.log_severity_level for scope in scopes if scope.log_severity_level >= 0)
    if next(levels, _default.severity) <= INFO:
        logid = next((scope.logid for scope in scopes if scope.logid), "")
        _default.sink(INFO, "onnxjit", logid, "", message)
