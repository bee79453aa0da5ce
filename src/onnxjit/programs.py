"""A model, and the programs that have been compiled from it.

The compiler and the ONNX packages are imported on first use, which keeps `import onnxjit` light.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from onnxjit.options import SessionOptions
from onnxjit.runtime import feeds
from onnxjit.runtime.executor import Executor, GuardFailed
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

    def run(self, feed: Feed) -> list[Any]:
        results = self.executor.run(feeds.arguments(feed, self.variant))
        return feeds.gather_outputs(results, self.forms)

    @property
    def fast_path(self) -> FastPath:
        is_plain = not self.variant.values and all(form == "tensor" for form in self.forms)
        return self.executor.try_run if is_plain else _decline


class Programs:
    def __init__(self, source: Path | bytes, options: SessionOptions) -> None:
        from onnxjit.graph.load import load

        model = load(source)
        self.signature = model.signature.with_sizes(options.dimension_overrides)
        self.fast_path: FastPath = _decline
        """That of the program which ran last."""
        self.compiled: tuple[Compiled, ...] = ()
        """The most recently used first. Replaced as a whole, so that reading needs no lock."""
        self._model = replace(model, signature=self.signature)
        self._options = options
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

        with specialized(self._model, feed, speculate=not is_fallback) as traced:
            program = compile_block(
                traced.block,
                precision=self._options.precision,
                progress=self._options.on_compile_progress,
            )
        if feed is None:
            self.signature = replace(self.signature, outputs=inferred_outputs(self._model, traced))
        executor = Executor(program, self._options.intra_op_num_threads)
        compiled = Compiled(traced.variant, executor, traced.forms, is_fallback)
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
