"""Running a program, from any number of threads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import context, threads
from onnxjit.runtime.frame import Frame, Status
from onnxjit.runtime.handles import Handles
from onnxjit.runtime.host_steps import HostSteps
from onnxjit.runtime.image import LoadedImage
from onnxjit.runtime.profile import Profile
from onnxjit.runtime.program import Program

Feed = Mapping[str, NDArray[Any]]


class GuardFailed(Exception):
    """The inputs break an assumption under which this program was compiled."""


@dataclass
class _Context:
    frame: NDArray[np.int64]
    call: Callable[[Any], Any]
    host: HostSteps


class Executor:
    def __init__(self, program: Program, thread_count: int) -> None:
        self.program = program
        self._threads = min(thread_count or threads.available_cores(), threads.MOST_THREADS)
        self._pool = threads.pool_for(program.support)
        self._pool.grow_to(self._threads)
        self._code = LoadedImage(program.code, self._pool.support.exports)
        self._constants = Handles(program.objects)
        self._idle = [self._new_context()]
        ports = (*program.inputs.values(), *program.outputs)
        needs_python = program.host_steps or any(port.dtype == object for port in ports)
        self.try_run: Callable[[Any], Any] = _decline if needs_python else self._idle[0].call
        """Returns a list of outputs if the feed is just as `run` wants it and all goes well."""

    def run(self, feed: Feed, *, profile: Profile | None = None) -> list[NDArray[Any]]:
        """`feed` holds contiguous, aligned arrays of the inputs' dtypes and ranks."""
        state = self._take_context()
        handles = state.host.handles = Handles(parent=self._constants)
        state.frame[Frame.PROFILE] = 0 if profile is None else profile.tallies.ctypes.data
        try:
            outputs = state.call(self._native_feed(feed, handles))
            if outputs is False:  # `try_run` is using this context
                return self.run(feed, profile=profile)
            if not isinstance(outputs, list):
                raise state.host.failure or self._failure(outputs)
        finally:
            state.frame[Frame.PROFILE] = 0
            state.host.forget()
            self._idle.append(state)
        pairs = zip(outputs, self.program.outputs, strict=True)
        return [handles.decode(array) if port.dtype == object else array for array, port in pairs]

    def _take_context(self) -> _Context:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_context()

    def _new_context(self) -> _Context:
        frame = context.new_frame(self.program, self._code, self._pool, self._threads)
        call = context.bind(self.program, self._code, self._pool, frame)
        return _Context(frame, call, HostSteps(self.program.host_steps, frame))

    def _native_feed(self, feed: Feed, handles: Handles) -> Feed:
        return {
            name: handles.encode(feed[name]) if port.dtype == object else feed[name]
            for name, port in self.program.inputs.items()
        }

    def _failure(self, report: bytes | None) -> Exception:
        if report is None:
            return errors.InvalidArgument("an input has the wrong rank, or is not contiguous")
        status, *values = np.frombuffer(report, np.int64).tolist()
        if status == Status.OUT_OF_MEMORY:
            return errors.RuntimeException("there is not enough memory for tensors of these sizes")
        if status == Status.CANCELLED:
            return errors.Fail("the run was stopped, because terminate was set")
        message, reported = self.program.messages[status - 1], iter(values)
        text = "".join(str(next(reported, "?")) if p is None else p for p in message.parts)
        return (message.error or GuardFailed)(text)


def _decline(feed: Any) -> None:
    return None
