"""A model's programs, which come from the cache or else from the compiler.

The compiler and the ONNX packages are imported only if they are needed.
"""

from __future__ import annotations

import gc
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnxjit import custom
from onnxjit.fingerprint import compiler_fingerprint
from onnxjit.options import ExecutionMode, SessionOptions
from onnxjit.runtime import cpu, memory, program_set
from onnxjit.runtime.cache import Cache
from onnxjit.runtime.executor import GuardFailed
from onnxjit.runtime.program import Build, Purpose
from onnxjit.runtime.program_set import ProgramSet
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed, NeedsFeed
from onnxjit.source import Source, digest_of

if TYPE_CHECKING:
    from onnxjit.graph.load import Model


class Builder:
    """A loaded and optimized model, from which programs are compiled."""

    def __init__(self, source: Source, options: SessionOptions) -> None:
        from onnxjit.optimize.session import optimize_for_session

        model = source.load()
        self.signature: Signature = model.signature.with_sizes(options.dimension_overrides)
        """A build without a feed completes its outputs."""
        self._model: Model = replace(model, signature=self.signature)
        self._source, self._options = source, options
        optimize_for_session(self._model, source.origin, options)

    @property
    def may_use_custom_operators(self) -> bool:
        owners = (self._model.ir.graph, *(f.graph for f in self._model.ir.functions.values()))
        return any(not custom.DOMAINS.isdisjoint(owner.opset_imports) for owner in owners)

    def build(
        self, feed: Feed | None, *, is_fallback: bool = False, target: cpu.Target | None = None
    ) -> Build:
        from onnxjit.compiler import compile_block
        from onnxjit.graph.specialize import inferred_outputs, specialized
        from onnxjit.jit.target import default

        target = target or default()
        with (
            program_set.compiling,
            specialized(self._model, feed, speculate=not is_fallback) as traced,
        ):
            program = compile_block(
                traced.block,
                target=target,
                precision=self._options.precision,
                progress=self._options.on_compile_progress,
                counts_work=self._options.enable_profiling,
                parallel=self._options.execution_mode == ExecutionMode.ORT_PARALLEL,
            )
        self._source.confirm_external_data()
        if feed is None:
            self.signature = replace(self.signature, outputs=inferred_outputs(self._model, traced))
        return Purpose(target, traced.variant, traced.forms, is_fallback), program


def _cache_key(source: Source, options: SessionOptions) -> str:
    """Covers all that decides what `Builder` makes of a model, apart from the feed."""
    target = cpu.in_use()
    parts = (
        source.digest,
        source.external,
        compiler_fingerprint(),
        (target.architecture, target.cpu, sorted(target.features)),
        sorted(custom.DOMAINS),
        sorted(map(repr, options.config_entries.items())),
        sorted(options.dimension_overrides.items()),
        int(options.graph_optimization_level),
        int(options.execution_mode),
        bool(options.enable_profiling),
    )
    return digest_of(ascii(parts).encode())


class Programs(ProgramSet):
    def __init__(self, source: Path | bytes, options: SessionOptions) -> None:
        super().__init__(options.intra_op_num_threads, is_profiled=options.enable_profiling)
        start = time.monotonic_ns()
        self._source, self._options = Source(source), options
        self._builder: Builder | None = None
        # A model in memory may be a decrypted secret, so nothing of it is written to the disk.
        cache = Cache() if options.uses_cache and self._source.path else None
        self._cache = cache if cache and cache.open() else None
        if self._cache:
            self._source.note_external_data(self._cache.external_data(self._source.digest))
        stored = self._cache.first(self._key) if self._cache else None
        if stored is None or options.optimized_model_filepath:
            self._load()
        name = "model_loading_array" if isinstance(source, bytes) else "model_loading_uri"
        self.recorder.add_span(name, start)

        start = time.monotonic_ns()
        self.signature, builds = stored or self._compile_first()
        for build in builds:
            self.fast_path = self._add(build).fast_path
            self.recorder.add_span("session_initialization", start)
            self._free_model()

    @property
    def _key(self) -> str:
        return _cache_key(self._source, self._options)

    def _obtain(self, feed: Feed, failed_guard: GuardFailed | None) -> Build:
        start, is_fallback = time.monotonic_ns(), failed_guard is not None
        build = self._cache and self._cache.variant(self._key, feed, is_fallback=is_fallback)
        if not build:
            self._source.confirm_external_data()
            build = self._load().build(feed, is_fallback=is_fallback)
            if cache := self._cache_for_writing():
                cache.put_variant(self._key, self.signature, build)
        self.recorder.add_span("session_initialization", start)
        return build

    def _compile_first(self) -> tuple[Signature, list[Build]]:
        builder, builds = self._load(), []
        with suppress(NeedsFeed):
            builds.append(builder.build(None))
        if cache := self._cache_for_writing():
            if self._source.external:
                cache.put_external_data(self._source.digest, list(self._source.external))
            cache.put_first(self._key, builder.signature, builds)
        return builder.signature, builds

    def _cache_for_writing(self) -> Cache | None:
        """No key could cover all that a user's Python function depends on."""
        return None if self._load().may_use_custom_operators else self._cache

    def _load(self) -> Builder:
        if self._builder is None:
            self._builder = Builder(self._source, self._options)
            self._options = replace(self._options, optimized_model_filepath="")  # it is written
        return self._builder

    def _free_model(self) -> None:
        """Most sessions never compile again. One that does loads the model, and then keeps it."""
        if self._builder is not None and not self._source.is_small:
            self._builder = None
            gc.collect()  # a graph is full of cycles
            memory.return_to_system()
