"""A model, and the programs that have been compiled from it.

The compiler and the ONNX packages are imported on first use, which keeps `import onnxjit` light.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from onnxjit.options import ExecutionMode, SessionOptions
from onnxjit.runtime import feeds
from onnxjit.runtime.executor import Executor, GuardFailed
from onnxjit.runtime.profile import Profile, Recorder
from onnxjit.runtime.variant import Feed, NeedsFeed, Variant

FastPath: TypeAlias = Callable[[Any], Any]
"""Gives the outputs for a feed just as the user passed it, or else something that is no list."""

MOST_PROGRAMS = 32

_compiling = threading.RLock()


def _renew_lock() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # its holder does not exist in the child


@dataclass(frozen=True, eq=False)
class Compiled:
    variant: Variant
    executor: Executor
    forms: tuple[feeds.OutputForm, ...]
    is_fallback: bool
    """Whether it serves only the feeds on which a speculating program's guard failed."""
    recorder: Recorder

    def run(self, feed: Feed) -> list[Any]:
        profile = Profile(self.executor.program) if self.recorder.is_on else None
        start = time.monotonic_ns()
        results = self.executor.run(feeds.arguments(feed, self.variant), profile=profile)
        if profile:
            self.recorder.add_run(profile, start)
        return feeds.gather_outputs(results, self.forms)

    @property
    def fast_path(self) -> FastPath:
        endings = self.executor.program.endings
        forms = tuple("tensor" if isinstance(ending, int) else "box" for ending in endings)
        is_plain = not self.variant.values and self.forms == forms
        return self.executor.try_run if is_plain and not self.recorder.is_on else _decline


class Programs:
    def __init__(self, source: Path | bytes, options: SessionOptions) -> None:
        from onnxjit.graph.load import load
        from onnxjit.optimize.session import optimize_for_session

        self.recorder = Recorder(is_on=options.enable_profiling)
        start = time.monotonic_ns()
        model = load(source)
        name = "model_loading_array" if isinstance(source, bytes) else "model_loading_uri"
        self.recorder.add_span(name, start)
        self.signature = model.signature.with_sizes(options.dimension_overrides)
        self.fast_path: FastPath = _decline
        """That of the program which ran last."""
        self.compiled: tuple[Compiled, ...] = ()
        """The most recently used first. Replaced as a whole, so that reading needs no lock."""
        self._model = replace(model, signature=self.signature)
        self._options = options
        optimize_for_session(self._model, source, options)
        with suppress(NeedsFeed), _compiling:
            self.fast_path = self._compile(None, is_fallback=False).fast_path

    def run(self, feed: Feed) -> list[Any]:
        first = self._program_for(feed, is_fallback=False)
        try:
            outputs = first.run(feed)
            self.fast_path = first.fast_path
        except GuardFailed:
            general = self._program_for(feed, is_fallback=True)
            outputs = general.run(feed)
            self.fast_path = _chained(first.fast_path, general.fast_path)
        return outputs

    def _program_for(self, feed: Feed, *, is_fallback: bool) -> Compiled:
        def find() -> Compiled | None:
            candidates = (c for c in self.compiled if c.is_fallback == is_fallback)
            return next((c for c in candidates if c.variant.fits(feed)), None)

        found = find()
        if found is None:
            with _compiling:
                return find() or self._compile(feed, is_fallback=is_fallback)
        # The order only guides eviction, so it is not worth waiting for another thread's compile.
        if _compiling.acquire(blocking=False):
            try:
                self._put_first(found)
            finally:
                _compiling.release()
        return found

    def _compile(self, feed: Feed | None, *, is_fallback: bool) -> Compiled:
        from onnxjit.compiler import compile_block
        from onnxjit.graph.specialize import inferred_outputs, specialized

        start = time.monotonic_ns()
        with specialized(self._model, feed, speculate=not is_fallback) as traced:
            program = compile_block(
                traced.block,
                precision=self._options.precision,
                progress=self._options.on_compile_progress,
                counts_work=self.recorder.is_on,
                parallel=self._options.execution_mode == ExecutionMode.ORT_PARALLEL,
            )
        if feed is None:
            self.signature = replace(self.signature, outputs=inferred_outputs(self._model, traced))
        executor = Executor(program, self._options.intra_op_num_threads)
        compiled = Compiled(traced.variant, executor, traced.forms, is_fallback, self.recorder)
        self.recorder.add_span("session_initialization", start)
        self._put_first(compiled)
        return compiled

    def _put_first(self, compiled: Compiled) -> None:
        others = (other for other in self.compiled if other is not compiled)
        self.compiled = (compiled, *others)[:MOST_PROGRAMS]


def _decline(feed: Any) -> None:
    return None


def _chained(first: FastPath, second: FastPath) -> FastPath:
    def fast_path(feed: Any) -> Any:
        outputs = first(feed)
        return outputs if type(outputs) is list else second(feed)

    return fast_path
