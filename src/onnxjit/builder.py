"""From a model's source to its programs: loading, dividing, optimizing and compiling."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from onnxjit import custom
from onnxjit.compiler import compile_block
from onnxjit.environment import providers_before_cpu
from onnxjit.graph.dump_settings import dump_settings
from onnxjit.graph.load import Model
from onnxjit.graph.specialize import inferred_outputs, specialized
from onnxjit.jit.target import default
from onnxjit.optimize.session import optimize_for_session
from onnxjit.options import ExecutionMode, SessionOptions
from onnxjit.runtime import cpu, feeds, program_set, threads
from onnxjit.runtime.executor import GuardFailed
from onnxjit.runtime.program import Build, Program, Purpose
from onnxjit.runtime.program_set import OnDevice
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed
from onnxjit.source import Source
from onnxjit.tensor import Block
from onnxjit.tensor.traversal import walk_block
from onnxjit.tuning import Tuner, Winners, settings
from onnxjit.tuning.observer import Observer

if TYPE_CHECKING:
    from onnxjit.providers.interface import Backend
    from onnxjit.providers.session import Division


class Builder:
    """A loaded and optimized model, from which programs are compiled."""

    def __init__(self, source: Source, options: SessionOptions) -> None:
        model = source.load()
        self.signature: Signature = model.signature.with_sizes(options.dimension_overrides)
        """A build without a feed completes its outputs."""
        self._model: Model = replace(model, signature=self.signature)
        self._source, self._options = source, options
        if dumps := dump_settings(options.config_entries):
            from onnxjit.graph.dumps import add_dumps

            add_dumps(self._model, dumps)
        self.division: Division | None = None
        """None if the CPU is the first provider."""
        self._backend: Backend | None = None
        if providers_before_cpu(options.config_entries):
            from onnxjit.providers.session import divide, hand_over

            self.division = divide(self._model, options)
            metadata = self.signature.metadata.custom_metadata_map
            stored = settings.stored_results(options.config_entries, metadata)
            settings.hand_out(stored, self.division.providers)
            if self._may_stay_on_device:
                self._backend = hand_over(self._model, self.division)
        optimize_for_session(self._model, source.origin, options)

    @property
    def may_use_custom_operators(self) -> bool:
        owners = (self._model.ir.graph, *(f.graph for f in self._model.ir.functions.values()))
        return any(not custom.DOMAINS.isdisjoint(owner.opset_imports) for owner in owners)

    def build(
        self,
        feed: Feed | None,
        *,
        is_fallback: bool = False,
        target: cpu.Target | None = None,
        is_open: bool = False,
    ) -> Build:
        """For the CPU, with host steps for any partitions. See `open_boundary` for `is_open`."""
        target = target or default()
        with self._traced(feed, target, is_fallback) as (purpose, block):
            if is_open:
                from onnxjit.providers.boundary import open_boundary

                purpose, block = open_boundary(purpose, block)
            return purpose, self._compile(block, target, Tuner(self._winners(target)))

    def build_for_session(
        self, feed: Feed | None, *, is_fallback: bool = False
    ) -> Build | OnDevice:
        if self._backend is not None:
            with self._traced(feed, default(), is_fallback) as (purpose, block):
                if self._backend.takes(walk_block(block)):
                    return OnDevice(purpose, self._backend.program_for(block))
        return self.build(feed, is_fallback=is_fallback, is_open=self._may_stay_on_device)

    @property
    def _may_stay_on_device(self) -> bool:
        """A profile is of the CPU's steps, among which are a partition's copies and its call."""
        is_divided = self.division is not None
        return is_divided and self.signature.is_numeric and not self._options.enable_profiling

    @contextmanager
    def _traced(
        self, feed: Feed | None, target: cpu.Target, is_fallback: bool
    ) -> Iterator[tuple[Purpose, Block]]:
        with (
            program_set.compiling,
            specialized(self._model, feed, speculate=not is_fallback) as traced,
        ):
            yield Purpose(target, traced.variant, traced.forms, is_fallback), traced.block
        self._source.confirm_external_data()
        if feed is None:
            self.signature = replace(self.signature, outputs=inferred_outputs(self._model, traced))

    def tune(self, feed: Feed, observer: Observer, *, speculate: bool = True) -> Winners:
        from onnxjit.autotune import autotune

        if self._backend is not None:
            return {}
        target, options = default(), self._options
        try:
            with specialized(self._model, feed, speculate=speculate) as traced:
                return autotune(
                    traced.block,
                    feeds.arguments(feed, traced.variant),
                    partial(self._compile, traced.block, target),
                    target,
                    options.intra_op_num_threads or threads.available_cores(),
                    self._winners(target),
                    settings.Settings.of(options.config_entries).seconds_each,
                    observer,
                )
        except GuardFailed:
            return self.tune(feed, observer, speculate=False)

    def _winners(self, target: cpu.Target) -> Winners:
        metadata = self.signature.metadata.custom_metadata_map
        return settings.winners_for(target.cpu, self._options.config_entries, metadata)

    def _compile(self, block: Block, target: cpu.Target, tuner: Tuner) -> Program:
        return compile_block(
            block,
            target=target,
            precision=self._options.precision,
            progress=self._options.on_compile_progress,
            counts_work=self._options.enable_profiling,
            parallel=self._options.execution_mode == ExecutionMode.ORT_PARALLEL,
            tuner=tuner,
        )
