"""`InferenceSession`, which behaves as ONNX Runtime's does."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxjit import errors, log
from onnxjit.binding import IOBinding
from onnxjit.environment import CPU_PROVIDER
from onnxjit.options import DISABLED_OPTIMIZERS, RunOptions, SessionOptions
from onnxjit.programs import Programs
from onnxjit.runtime import memory
from onnxjit.runtime.deployed import DeployedPrograms
from onnxjit.runtime.destinations import Destinations
from onnxjit.runtime.devices import on_gpu
from onnxjit.runtime.feeds import check_feed
from onnxjit.runtime.program_set import DENORMAL_ENTRY, Control, ProgramSet
from onnxjit.runtime.signature import ModelMetadata, NodeArg
from onnxjit.runtime.values import OrtValue
from onnxjit.settling import ProviderOptions, Providers, available_among, settled, snapshot
from onnxjit.tuning.settings import RESULTS_ENTRY

if TYPE_CHECKING:
    from onnxjit.parcel import Parcel


class InferenceSession:
    """A model, compiled for this CPU. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        **ignored: Any,
    ) -> None:
        self._source = _source(path_or_bytes)
        # Libraries written for ONNX Runtime read these two private attributes.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        options = snapshot(sess_options or SessionOptions())
        if disabled_optimizers:
            options.config_entries[DISABLED_OPTIMIZERS] = ",".join(disabled_optimizers)
        options.providers = available_among(
            providers or list(options.providers.items()), provider_options
        )
        self._start(options)

    def _start(self, options: SessionOptions) -> None:
        """If it fails, the session stays as it was."""
        start, in_effect = time.time_ns(), settled(options)
        self._programs = self._open(in_effect)
        self._sess_options, self._options_in_effect = options, in_effect
        self._try_run = self._programs.fast_path
        self._positions = self._programs.signature.output_positions
        self._opened_at, seconds = start, (time.time_ns() - start) / 1e9
        log.inform(f"opened {self._model_path or 'a model'} in {seconds:.3f} s", options)

    def _open(self, options: SessionOptions) -> ProgramSet:
        try:
            if options.initializers or options.denotation_overrides:
                from onnxjit.overrides import overridden

                self._source = overridden(self._source, options)
            return Programs(self._source, options)
        except ModuleNotFoundError as missing:
            missing.add_note("Without its dependencies, onnxjit offers only load_compiled(path).")
            raise

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them if none is."""
        outputs = self._try_run(input_feed) if run_options is None else None
        if type(outputs) is not list:
            outputs = self._check_and_run(input_feed, run_options, {})
        if not output_names:
            return outputs
        named = []
        try:
            for name in output_names:  # faster than a comprehension, which is a call of its own
                named.append(outputs[self._positions[name]])
        except KeyError:
            raise self._unknown_output(output_names, name) from None
        return named

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs the model, and calls `callback(outputs, user_data, error)`."""
        from onnxjit import background

        run = partial(self.run, copy.copy(output_names), dict(input_feed), run_options)
        background.start(run, lambda outputs, error: callback(outputs, user_data, error))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        position = self._programs.signature.output_position
        names = iobinding.output_names()
        rerun = iobinding.rerun if run_options is None else None
        outputs = rerun(self._programs) if rerun else None
        if outputs is None:
            outputs = self._run_bound(iobinding, run_options)
        for name in names:
            if name not in iobinding.buffers:
                value = iobinding.outputs[name] = OrtValue(outputs[position(name)])
                if name in iobinding.gpus:
                    value.content = on_gpu(value.tensor, iobinding.gpus[name])

    def _run_bound(self, binding: IOBinding, options: RunOptions | None) -> list[Any]:
        position = self._programs.signature.output_position
        into = {position(name): array for name, array in binding.buffers.items()}
        if not into and not binding.gpus:
            return self.run(None, binding.feed, options)
        kept_on_device = list(map(position, binding.gpus))
        outputs = self._check_and_run(binding.feed, options, into, kept_on_device)
        if binding.has_run and options is None:
            binding.rerun = self._programs.rerun(binding.feed, Control(None, into, kept_on_device))
        binding.has_run = True
        return outputs

    def _check_and_run(
        self,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        into: Destinations,
        kept_on_device: Sequence[int] = (),
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise errors.Fail("the run was stopped, because terminate was set")
        programs, shrinks = self._programs, options is not None and options.shrinks_arenas
        if options is not None and not (into or shrinks):
            outputs = programs.try_run_until(feed, options.cancel)
            if type(outputs) is list:
                return outputs
        known = programs.compiled
        control = Control(None if options is None else options.cancel, into, kept_on_device)
        try:
            outputs = programs.run(check_feed(programs.signature, feed), control)
        finally:
            if shrinks:
                self._shrink_arenas()
        self._try_run = self._programs.fast_path
        if any(compiled not in known for compiled in programs.compiled[:1]):
            log.inform("this feed needed a further program", self._sess_options, options)
        return outputs

    def end_profiling(self) -> str:
        """Write the profile as a Chrome trace, and return its path: "" if there is none."""
        return self._programs.recorder.finish(self._sess_options.profile_file_prefix)

    def get_profiling_start_time_ns(self) -> int:
        return self._opened_at if self._sess_options.enable_profiling else 0

    def get_inputs(self) -> list[NodeArg]:
        return list(self._programs.signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._programs.signature.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._programs.signature.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._programs.signature.metadata)

    def get_session_options(self) -> SessionOptions:
        return snapshot(self._sess_options)

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return self._programs.tuning_results()

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Add winners to those that the session has. The next run compiles with them."""
        self._programs.add_tuning_results(results, is_strict=error_on_invalid)
        self._try_run = self._programs.fast_path

    def get_providers(self) -> list[str]:
        programs = self._programs
        return programs.providers() if isinstance(programs, Programs) else [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        chosen = self._sess_options.providers
        return {name: dict(chosen.get(name, {})) for name in self.get_providers()}

    def get_provider_graph_assignment_info(self) -> list[Any]:
        if not isinstance(self._programs, Programs):
            raise errors.NotImplemented("a compiled file does not keep its model's nodes")
        return list(self._programs.assignment_info())

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """If they differ from those that it has, the session opens its model again."""
        chosen = available_among(providers, provider_options)
        if list(chosen.items()) != list(self._sess_options.providers.items()):
            self._start(replace(self._current_options(), providers=chosen))

    def enable_fallback(self) -> None:
        """There is nothing to set: a run that fails is never tried with another provider."""

    disable_fallback = enable_fallback

    def __getstate__(self) -> tuple[Parcel | bytes, SessionOptions]:
        """The model goes along, since the machine that opens it again may lack its files."""
        model = self._source if isinstance(self._source, bytes) else self._parcel(self._source)
        options = self._current_options()
        return model, replace(options, on_compile_progress=None, optimized_model_filepath="")

    def __setstate__(self, state: tuple[Parcel | bytes, SessionOptions]) -> None:
        model, options = state
        source = model if isinstance(model, bytes) else model.unpack(owner=self)
        InferenceSession.__init__(self, source, options)

    def _shrink_arenas(self) -> None:
        self._programs.drop_arenas()
        self._try_run = self._programs.fast_path
        memory.return_to_system()

    def _unknown_output(self, names: Sequence[str], name: str) -> Exception:
        if isinstance(names, str):
            return TypeError(f"the output names must be a list, such as [{names!r}]")
        return self._programs.signature.unknown_output(name)

    def _current_options(self) -> SessionOptions:
        """With what tuning has found since, and without what is in the model by now."""
        options = replace(snapshot(self._sess_options), initializers={}, denotation_overrides={})
        if results := self._options_in_effect.config_entries.get(RESULTS_ENTRY):
            options.config_entries[RESULTS_ENTRY] = results
        return options

    def _parcel(self, path: Path) -> Parcel:
        from onnxjit.parcel import Parcel

        assert isinstance(self._programs, Programs)
        source = self._programs.source
        source.confirm_external_data()
        return Parcel.of(path, source.confirmed_content(), source.external)


class _DeployedSession(InferenceSession):
    def _open(self, options: SessionOptions) -> ProgramSet:
        if isinstance(self._source, bytes):
            raise TypeError("load_compiled takes the path of a file, not bytes")
        if options.initializers or options.dimension_overrides or options.denotation_overrides:
            raise errors.NotImplemented("a compiled file's initializers and sizes cannot be set")
        programs = DeployedPrograms(
            self._source,
            options.intra_op_num_threads,
            is_profiled=options.enable_profiling,
            denormal_as_zero=options.config_entries.get(DENORMAL_ENTRY),
        )
        self._written_at = self._source.stat().st_mtime_ns
        return programs

    def _parcel(self, path: Path) -> Parcel:
        from onnxjit.parcel import Parcel

        if not path.exists() or path.stat().st_mtime_ns != self._written_at:
            raise errors.Fail(f"{path} has changed since the session was created")
        return Parcel.of(path, path.read_bytes())


def load_compiled(
    path: str | os.PathLike[str], sess_options: SessionOptions | None = None
) -> InferenceSession:
    """A session for a file that `onnxjit compile` wrote. It needs no package but NumPy.

    The file is an executable: open only one that you trust.
    """
    return _DeployedSession(path, sess_options)


def _source(path_or_bytes: object) -> Path | bytes:
    if isinstance(path_or_bytes, bytes):
        return path_or_bytes
    if isinstance(path_or_bytes, str | os.PathLike):
        return Path(path_or_bytes).absolute()
    raise TypeError(
        f"Unable to load from type {type(path_or_bytes).__name__}: pass a path, or bytes such as"
        " those of model.SerializeToString()"
    )
