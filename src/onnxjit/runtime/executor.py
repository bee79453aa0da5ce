"""Running a program, from any number of threads."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import context, memory, threads
from onnxjit.runtime.destinations import Offers
from onnxjit.runtime.frame import Frame, Request, Status
from onnxjit.runtime.handles import Handles
from onnxjit.runtime.host_steps import HostSteps, blamed_on
from onnxjit.runtime.image import LoadedImage
from onnxjit.runtime.profile import Profile
from onnxjit.runtime.program import Ending, Program

Feed = Mapping[str, NDArray[Any]]

_NEVER = np.zeros(1, np.int64)
_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


def _after_fork() -> None:
    for executor in _executors:
        executor.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class GuardFailed(Exception):
    """The inputs break an assumption under which this program was compiled."""


@dataclass
class _Context:
    frame: NDArray[np.int64]
    call: Callable[..., Any]
    host: HostSteps


class Executor:
    def __init__(
        self, program: Program, thread_count: int, *, flushes_denormals: bool | None = None
    ) -> None:
        if flushes_denormals is None:
            flushes_denormals = program.flushes_denormals
        self.program, self._flushes_denormals = program, flushes_denormals
        self._threads = min(thread_count or threads.available_cores(), threads.MOST_THREADS)
        self._pool = threads.pool_for(program.support)
        self._pool.grow_to(self._threads)
        self._code = LoadedImage(program.code, self._pool.support.exports)
        self._constants = Handles(program.objects)
        self._strings = np.array([*program.objects, None], object)
        self._text_outputs = [n for n, port in enumerate(program.outputs) if port.dtype == object]
        self._last_request = _NEVER, self.request(None, _NEVER, {})
        self.drop_arenas()
        memory.keep_freed_outputs()
        _executors.add(self)

    def drop_arenas(self) -> None:
        """Start afresh. An old arena is freed once no run and no copy of `try_run` refers to it."""
        first = self._first = self._new_context()
        self._idle = [first]
        self.try_run: Callable[..., Any] = self._fast_path(first.call)
        """Returns a list of outputs if the feed is just as `run` wants it and all goes well."""

    def run(
        self,
        feed: Feed,
        *,
        profile: Profile | None = None,
        cancel: NDArray[np.int64] | None = None,
        offers: Offers | None = None,
    ) -> list[Any]:
        """`feed` holds contiguous, aligned arrays of the inputs' dtypes and ranks."""
        state = self._take_context()
        handles = state.host.handles = Handles(parent=self._constants)
        try:
            arguments: list[Any] = [self._native_feed(feed, handles)]
            if profile is not None or cancel is not None or offers:
                arguments.append(self.request(profile, cancel, offers or {}))
            outputs = state.call(*arguments)
            if outputs is False:  # `try_run` is using this context
                return self.run(feed, profile=profile, cancel=cancel, offers=offers)
            if not isinstance(outputs, list):
                raise self._failure(outputs)
        finally:
            state.host.forget()
            self._idle.append(state)
        for position in self._text_outputs:
            outputs[position] = handles.decode(outputs[position])
        return _end(outputs, self.program.endings)

    def try_run_until(self, feed: Any, cancel: NDArray[np.int64]) -> Any:
        """As `try_run`. Callers mostly pass one word again and again."""
        word, request = self._last_request
        if word is not cancel:
            self._last_request = cancel, (request := self.request(None, cancel, {}))
        return self.try_run(feed, request)

    def after_fork(self) -> None:
        """A run on another thread will never end here, and random numbers must not repeat."""
        if self._first.frame[Frame.BUSY]:
            self.drop_arenas()
        for state in self._idle:
            context.reseed(state.frame)

    def request(
        self, profile: Profile | None, cancel: NDArray[np.int64] | None, offers: Offers
    ) -> NDArray[np.int64]:
        words = [0] * (Request.OFFERS + 2 * len(self.program.outputs))
        words[Request.CANCEL] = (_NEVER if cancel is None else cancel).ctypes.data
        words[Request.PROFILE] = 0 if profile is None else profile.tallies.ctypes.data
        for number, (array, is_direct) in offers.items():
            start = Request.OFFERS + 2 * number
            words[start : start + 2] = id(array), is_direct
        return np.array(words, np.int64)

    def _fast_path(self, call: Callable[..., Any]) -> Callable[..., Any]:
        program = self.program
        if program.host_steps or any(port.dtype == object for port in program.inputs.values()):
            return decline
        if not self._text_outputs and all(isinstance(ending, int) for ending in program.endings):
            return call
        return partial(_call_and_end, call, self._text_outputs, self._strings, program.endings)

    def _take_context(self) -> _Context:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_context()

    def _new_context(self) -> _Context:
        frame = context.new_frame(self.program, self._code, self._pool, self._threads)
        frame[Frame.FLUSHES_DENORMALS] = self._flushes_denormals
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
            return cancelled()
        message, reported = self.program.messages[status - 1], iter(values)
        text = "".join(str(next(reported, "?")) if p is None else p for p in message.parts)
        return (message.error or GuardFailed)(text)


def _call_and_end(
    call: Callable[..., Any],
    text_outputs: Sequence[int],
    strings: NDArray[Any],
    endings: Sequence[int | Ending],
    *arguments: Any,
) -> Any:
    """With no strings fed and no host steps, every handle is that of a constant."""
    outputs = call(*arguments)
    if type(outputs) is not list:
        return outputs
    for position in text_outputs:
        outputs[position] = np.array(strings[outputs[position]], object, copy=None)
    return _end(outputs, endings)


def _end(outputs: list[Any], endings: Sequence[int | Ending]) -> list[Any]:
    results = []
    for ending in endings:
        if isinstance(ending, int):
            results.append(outputs[ending])
            continue
        try:
            results.append(ending.function(*outputs[ending.sources], **ending.keywords).item())
        except Exception as failure:
            raise blamed_on(ending.origin, failure) from failure
    return results


def cancelled() -> errors.Fail:
    return errors.Fail("the run was stopped, because terminate was set")


def decline(*arguments: Any) -> None:
    return None
