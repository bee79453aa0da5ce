"""A model's programs, and choosing the one for a feed."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import destinations
from onnxjit.runtime.compiler_lock import CompilerLock
from onnxjit.runtime.destinations import Destinations
from onnxjit.runtime.devices import AnyArray, CudaArray, DeviceProgram, is_plain
from onnxjit.runtime.executor import Executor, GuardFailed, cancelled, decline
from onnxjit.runtime.profile import Profile, Recorder
from onnxjit.runtime.program import Build, Program, Purpose
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed

type FastPath = Callable[[Any], Any]
"""Gives the outputs for a feed just as the user passed it, or else something that is no list."""
type BoundRun = Callable[[ProgramSet], list[Any] | None]
"""Gives the outputs of an `IOBinding`'s run, if all is as it was before."""

MOST_PROGRAMS = 32
DENORMAL_ENTRY, DENORMAL_VARIABLE = "session.set_denormal_as_zero", "ONNXJIT_DENORMAL_AS_ZERO"

compiling = CompilerLock()


@dataclass(frozen=True)
class Control:
    """What a caller asks of one run."""

    cancel: NDArray[np.int64] | None = None
    """One word, which stops the run as soon as it is not 0."""
    into: Destinations = field(default_factory=dict)
    """By position, the caller's own arrays for outputs. They are what the run returns."""
    kept_on_device: Collection[int] = ()
    """The positions of further outputs that need not come to the CPU."""

    @property
    def on_gpu(self) -> set[int]:
        bound = (n for n, array in self.into.items() if isinstance(array, CudaArray))
        return {*self.kept_on_device, *bound}


@dataclass(frozen=True, eq=False)
class Compiled:
    purpose: Purpose
    executor: Executor
    recorder: Recorder

    def run(self, feed: Feed, control: Control | None = None) -> list[Any]:
        program, cancel, offers = self.executor.program, None, None
        if control is not None:
            cancel = control.cancel
            if control.into:
                offers = destinations.offers(control.into, feed, program, self.purpose.forms)
        profile = Profile(program) if self.recorder.is_on else None
        start = time.monotonic_ns()
        arguments = self.purpose.arguments(feed)
        results = self.executor.run(arguments, profile=profile, cancel=cancel, offers=offers)
        if profile:
            self.recorder.add_run(profile, start)
        return self.purpose.outputs(results, control.on_gpu if control else ())

    @property
    def fast_path(self) -> FastPath:
        endings = self.executor.program.endings
        forms = tuple("tensor" if isinstance(ending, int) else "box" for ending in endings)
        is_plain = not self.purpose.variant.values and self.purpose.forms == forms
        return self.executor.try_run if is_plain and not self.recorder.is_on else decline


@dataclass(frozen=True, eq=False)
class OnDevice:
    """A whole model on a device. Its inputs and outputs need not pass through the CPU."""

    purpose: Purpose
    program: DeviceProgram
    fast_path: FastPath = decline

    def run(self, feed: Feed, control: Control | None = None) -> list[Any]:
        places = {**dict.fromkeys(control.kept_on_device), **control.into} if control else {}
        return self.program.run([feed[name] for name in self.program.names], places)

    def rerun(self, feed: Feed, control: Control) -> BoundRun | None:
        """Without the checks, if no array needs a copy. No one can reshape these views."""
        if not all(map(is_plain, [*feed.values(), *control.into.values()])):
            return None
        if self.purpose.variant.values or not self.purpose.serves(feed, is_fallback=False):
            return None
        inputs = [_view(feed[name]) for name in self.program.names]
        places = dict.fromkeys(control.kept_on_device)
        places |= {position: _view(array) for position, array in control.into.items()}

        def run(programs: ProgramSet) -> list[Any] | None:
            with suppress(GuardFailed):
                return self.program.run(inputs, places) if self in programs.compiled else None
            return None

        return run


@dataclass(frozen=True)
class Rerun:
    fast_path: Callable[..., Any]
    feed: Feed
    request: NDArray[np.int64]
    into: Mapping[int, NDArray[Any]]

    def __call__(self, programs: ProgramSet) -> list[Any] | None:
        """The outputs, if all is as before."""
        if programs.fast_path is not self.fast_path:
            return None
        outputs = self.fast_path(self.feed, self.request)
        if type(outputs) is not list:
            return None
        for position, array in self.into.items():
            if outputs[position] is not array:
                return None
        return outputs


class ProgramSet(ABC):
    signature: Signature

    def __init__(
        self, threads: int, *, is_profiled: bool, denormal_as_zero: str | None = None
    ) -> None:
        """`denormal_as_zero` is the session's `DENORMAL_ENTRY`, if it has one."""
        self.recorder = Recorder(is_on=is_profiled)
        self.fast_path: FastPath = decline
        """That of the program which ran last."""
        self.compiled: tuple[Compiled | OnDevice, ...] = ()
        """The most recently used first. Replaced as a whole, so that reading needs no lock."""
        self._threads, self._flushes_denormals = threads, _flushes_denormals(denormal_as_zero)

    @abstractmethod
    def _obtain(self, feed: Feed, failed_guard: GuardFailed | None) -> Build | OnDevice:
        """A program for a feed that none in `compiled` serves: after a guard, a fallback."""

    def run(self, feed: Feed, control: Control | None = None) -> list[Any]:
        if control is not None:
            if control.cancel is not None and control.cancel.item():
                raise cancelled()
            destinations.check(control.into, self.signature.outputs)
        first = self._program_for(feed, None)
        try:
            outputs = first.run(feed, control)
            self.fast_path = first.fast_path
        except GuardFailed as failed_guard:
            general = self._program_for(feed, failed_guard)
            outputs = general.run(feed, control)
            self.fast_path = _chained(first.fast_path, general.fast_path)
        if control is not None:
            destinations.deliver(outputs, control.into, self.signature.outputs)
        return outputs

    def try_run_until(self, feed: Any, cancel: NDArray[np.int64]) -> Any:
        """The fast path, for a run that can be cancelled."""
        for latest in self.compiled[:1]:
            if isinstance(latest, Compiled) and self.fast_path is latest.executor.try_run:
                return latest.executor.try_run_until(feed, cancel)
        return None

    def rerun(self, feed: Feed, control: Control) -> BoundRun | None:
        """The fast path for a feed and destinations that have just served a run."""
        for latest in self.compiled[:1]:
            if isinstance(latest, OnDevice):
                return latest.rerun(feed, control)
            executor, into = latest.executor, control.into
            # Their owner could change the arrays' shapes, but not those of these views.
            views = {n: array.view() for n, array in into.items() if isinstance(array, np.ndarray)}
            offers = destinations.offers(views, feed, executor.program, latest.purpose.forms)
            is_direct = len(offers) == len(into) and all(direct for _, direct in offers.values())
            if is_direct and self.fast_path is executor.try_run:
                return Rerun(self.fast_path, feed, executor.request(None, None, offers), views)
        return None

    def tuning_results(self) -> list[dict[str, Any]]:
        return []

    def add_tuning_results(self, results: Sequence[Any], *, is_strict: bool) -> None:
        raise errors.NotImplemented("a compiled file is tuned by `onnxjit compile --tuning`")

    def drop_arenas(self) -> None:
        self.fast_path = decline
        for compiled in self.compiled:
            if isinstance(compiled, Compiled):
                compiled.executor.drop_arenas()

    def _program_for(self, feed: Feed, failed_guard: GuardFailed | None) -> Compiled | OnDevice:
        def find() -> Compiled | OnDevice | None:
            is_fallback = failed_guard is not None
            fitting = (c for c in self.compiled if c.purpose.serves(feed, is_fallback=is_fallback))
            return next(fitting, None)

        found = find()
        if found is None:
            with compiling:
                return find() or self._add(self._obtain(feed, failed_guard))
        # The order only guides eviction, so it is not worth waiting for another thread's compile.
        if self.compiled[:1] != (found,) and compiling.acquire(blocking=False):
            try:
                self._put_first(found)
            finally:
                compiling.release()
        return found

    def _add(self, build: Build | OnDevice) -> Compiled | OnDevice:
        compiled = build if isinstance(build, OnDevice) else self._loaded(*build)
        self._put_first(compiled)
        return compiled

    def _loaded(self, purpose: Purpose, program: Program) -> Compiled:
        executor = Executor(program, self._threads, flushes_denormals=self._flushes_denormals)
        return Compiled(purpose, executor, self.recorder)

    def _put_first(self, compiled: Compiled | OnDevice) -> None:
        others = (other for other in self.compiled if other is not compiled)
        self.compiled = (compiled, *others)[:MOST_PROGRAMS]


def _flushes_denormals(entry: str | None) -> bool | None:
    """None leaves it to each program."""
    name, value = DENORMAL_ENTRY, entry
    if entry is None:
        name, value = DENORMAL_VARIABLE, os.environ.get(DENORMAL_VARIABLE) or None
    if value not in ("0", "1", None):
        raise errors.InvalidArgument(f"{name} must be 0 or 1, not {value!r}")
    return None if value is None else value == "1"


def _view(array: AnyArray) -> AnyArray:
    return array.view() if isinstance(array, np.ndarray) else array


def _chained(first: FastPath, second: FastPath) -> FastPath:
    def fast_path(feed: Any) -> Any:
        outputs = first(feed)
        return outputs if type(outputs) is list else second(feed)

    return fast_path
