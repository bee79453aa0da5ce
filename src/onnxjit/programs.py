"""A model's programs, which come from the cache or else from the compiler.

The compiler and the ONNX packages are imported only if they are needed.
"""

import gc
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxjit import custom
from onnxjit.environment import CHANNEL_BLOCK, CPU_PROVIDER, providers_before_cpu
from onnxjit.fingerprint import compiler_fingerprint
from onnxjit.graph.collector import collector_paused
from onnxjit.graph.dump_settings import dump_settings
from onnxjit.options import SessionOptions
from onnxjit.runtime import cpu, memory, program_set
from onnxjit.runtime.cache import Cache
from onnxjit.runtime.executor import GuardFailed, decline
from onnxjit.runtime.program import Build
from onnxjit.runtime.program_set import OnDevice, ProgramSet
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed, NeedsFeed
from onnxjit.source import Source, digest_of
from onnxjit.tuning import Winners, settings
from onnxjit.tuning.observer import Observer
from onnxjit.tuning.results import merged

if TYPE_CHECKING:
    from onnxjit.builder import Builder
    from onnxjit.providers.assignment import AssignedSubgraph
    from onnxjit.providers.interface import Provider
    from onnxjit.providers.session import Division


def _cache_key(source: Source, options: SessionOptions) -> str:
    """Covers all that decides what `Builder` makes of a model, apart from the feed."""
    target = cpu.in_use()
    parts = (
        source.digest,
        source.external,
        compiler_fingerprint(),
        (target.architecture, target.cpu, sorted(target.features)),
        sorted(custom.DOMAINS),
        os.environ.get(CHANNEL_BLOCK),
        sorted(map(repr, options.config_entries.items())),
        sorted(options.dimension_overrides.items()),
        int(options.graph_optimization_level),
        int(options.execution_mode),
        bool(options.enable_profiling),
    )
    return digest_of(ascii(parts).encode())


class Programs(ProgramSet):
    @collector_paused()
    def __init__(self, source: Path | bytes, options: SessionOptions) -> None:
        super().__init__(
            options.intra_op_num_threads,
            is_profiled=options.enable_profiling,
            denormal_as_zero=options.config_entries.get(program_set.DENORMAL_ENTRY),
        )
        start = time.monotonic_ns()
        self.source, self._options = Source(source), options
        self._builder: Builder | None = None
        self._awaits_tuning = settings.Settings.of(options.config_entries).tunes
        # A model in memory may be a decrypted secret, so nothing of it is written to the disk.
        entries = options.config_entries
        calls_python = dump_settings(entries) or providers_before_cpu(entries)
        may_cache = options.uses_cache and self.source.path and not calls_python
        cache = Cache() if may_cache else None
        self._cache = cache if cache and cache.open() else None
        if self._cache:
            self.source.note_external_data(self._cache.external_data(self.source.digest))
        stored: tuple[Signature, Sequence[Build | OnDevice]] | None
        stored = self._cache.first(self._key) if self._cache else None
        if stored is None or options.optimized_model_filepath:
            with program_set.compiling:
                self._load()
        name = "model_loading_array" if isinstance(source, bytes) else "model_loading_uri"
        self.recorder.add_span(name, start)

        start = time.monotonic_ns()
        if stored is None:
            with program_set.compiling:
                stored = self._compile_first()
        self.signature, builds = stored
        for build in builds:
            self.fast_path = self._add(build).fast_path
            self.recorder.add_span("session_initialization", start)
            self._free_model()
        if self._awaits_tuning:
            self.fast_path = decline

    def run(self, feed: Feed, control: program_set.Control | None = None) -> list[Any]:
        if self._awaits_tuning:
            with program_set.compiling:
                if self._awaits_tuning:
                    self.tune(feed, Observer())
        return super().run(feed, control)

    def tune(self, feed: Feed, observer: Observer) -> None:
        self._add_winners(self._load().tune(feed, observer))
        self._awaits_tuning = False

    def providers(self) -> list[str]:
        return [*self._providers, CPU_PROVIDER]

    @property
    def _providers(self) -> dict[str, Provider]:
        return self._division.providers if self._division else {}

    def assignment_info(self) -> list[AssignedSubgraph]:
        from onnxjit.providers.assignment import all_on_cpu

        return self._division.subgraphs if self._division else all_on_cpu(self.source.load().ir)

    @property
    def _division(self) -> Division | None:
        return self._builder.division if self._builder else None

    def tuning_results(self) -> list[dict[str, Any]]:
        from onnxjit.jit.target import default

        metadata = self.signature.metadata.custom_metadata_map
        winners = settings.winners_for(default().cpu, self._options.config_entries, metadata)
        others = (provider.tuning_results() for provider in self._providers.values())
        return [settings.format_for(default().cpu).write(winners), *filter(None, others)]

    def add_tuning_results(self, results: Sequence[Any], *, is_strict: bool) -> None:
        from onnxjit.jit.target import default

        with program_set.compiling:
            settings.hand_out(results, self._providers, is_strict=is_strict)
        own = (each for each in results if settings.provider_of(each) not in self._providers)
        self._add_winners(settings.winners_among(own, default().cpu, is_strict=is_strict))

    def drop_arenas(self) -> None:
        super().drop_arenas()
        for provider in self._providers.values():
            provider.drop_arena()

    def _add_winners(self, winners: Winners) -> None:
        """They go into the session's options, and so into the cache's key and into copies."""
        with program_set.compiling:
            results, *others = self.tuning_results()
            known = results["results"]
            extended = merged(known, winners)
            if others or extended != known:
                self._options.config_entries[settings.RESULTS_ENTRY] = json.dumps(
                    [results | {"results": extended}, *others]
                )
            if extended != known:
                self.compiled, self.fast_path = (), decline

    @property
    def _key(self) -> str:
        return _cache_key(self.source, self._options)

    def _obtain(self, feed: Feed, failed_guard: GuardFailed | None) -> Build | OnDevice:
        start, is_fallback = time.monotonic_ns(), failed_guard is not None
        cache = self._cache
        build: Build | OnDevice | None
        build = cache.variant(self._key, feed, is_fallback=is_fallback) if cache else None
        if not build:
            self.source.confirm_external_data()
            build = self._load().build_for_session(feed, is_fallback=is_fallback)
            if (cache := self._cache_for_writing()) and not isinstance(build, OnDevice):
                cache.put_variant(self._key, self.signature, build)
        self.recorder.add_span("session_initialization", start)
        return build

    def _compile_first(self) -> tuple[Signature, Sequence[Build | OnDevice]]:
        builder, builds = self._load(), []
        with suppress(NeedsFeed):
            builds.append(builder.build_for_session(None))
        if cache := self._cache_for_writing():
            if self.source.external:
                cache.put_external_data(self.source.digest, list(self.source.external))
            cache.put_first(
                self._key, builder.signature, [b for b in builds if not isinstance(b, OnDevice)]
            )
        return builder.signature, builds

    def _cache_for_writing(self) -> Cache | None:
        """No key could cover all that a user's Python function depends on."""
        return None if self._load().may_use_custom_operators else self._cache

    def _load(self) -> Builder:
        if self._builder is None:
            from onnxjit.builder import Builder

            self._builder = Builder(self.source, self._options)
            self._options = replace(self._options, optimized_model_filepath="")  # it is written
        return self._builder

    def _free_model(self) -> None:
        """Most sessions never compile again. One that does loads the model, and then keeps it.

        A divided model stays, so that all of its programs share the same engines.
        """
        if self._builder is not None and not self.source.is_small and not self._division:
            self._builder = None
            gc.collect()  # a graph is full of cycles
            memory.return_to_system()
