"""`InferenceSession`, which behaves as ONNX Runtime's does."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from onnxjit import errors
from onnxjit.environment import CPU_PROVIDER, get_available_providers
from onnxjit.options import DISABLED_OPTIMIZERS, RunOptions, SessionOptions, provider_entry
from onnxjit.programs import Programs
from onnxjit.runtime import memory
from onnxjit.runtime.deployed import DeployedPrograms
from onnxjit.runtime.feeds import check_feed
from onnxjit.runtime.program_set import ProgramSet
from onnxjit.runtime.signature import ModelMetadata, NodeArg

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]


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
        # Libraries written for ONNX Runtime read this private attribute.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._options = _snapshot(sess_options or SessionOptions())
        if disabled_optimizers:
            self._options.config_entries[DISABLED_OPTIMIZERS] = ",".join(disabled_optimizers)
        self._provider_options = _check_providers(providers, provider_options)
        if set(self._provider_options) - {CPU_PROVIDER}:
            self._options.config_entries["onnxjit.providers"] = ",".join(self._provider_options)
        for provider, options in self._provider_options.items():
            self._options.config_entries |= {
                provider_entry(provider, k): v for k, v in options.items()
            }
        self._programs = self._open()
        self._try_run = self._programs.fast_path
        self._positions = {arg.name: n for n, arg in enumerate(self.get_outputs())}

    def _open(self) -> ProgramSet:
        try:
            return Programs(self._source, self._options)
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
        outputs = self._try_run(input_feed)
        if type(outputs) is list and not output_names and run_options is None:
            return outputs
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run was stopped, because terminate was set")
        try:
            if type(outputs) is not list:
                outputs = self._programs.run(check_feed(self._programs.signature, input_feed))
                self._try_run = self._programs.fast_path
        finally:
            if run_options is not None and run_options.shrinks_arenas:
                self._shrink_arenas()
        if not output_names:
            return outputs
        named = []
        try:
            for name in output_names:  # faster than a comprehension, which is a call of its own
                named.append(outputs[self._positions[name]])
        except KeyError:
            raise self._unknown_output(output_names) from None
        return named

    def end_profiling(self) -> str:
        """Write the profile as a Chrome trace, and return its path: "" if there is none."""
        return self._programs.recorder.finish(self._options.profile_file_prefix)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._programs.signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._programs.signature.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._programs.signature.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._programs.signature.metadata)

    def get_session_options(self) -> SessionOptions:
        return _snapshot(self._options)

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return self._programs.tuning_results()

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Add winners to those that the session has. The next run compiles with them."""
        self._programs.add_tuning_results(results, is_strict=error_on_invalid)
        self._try_run = self._programs.fast_path

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(self._provider_options.get(name, {})) for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        _check_providers(providers, provider_options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the model anew."""
        options = replace(self._options, on_compile_progress=None, optimized_model_filepath="")
        return type(self), (self._source, options)

    def _shrink_arenas(self) -> None:
        self._programs.drop_arenas()
        self._try_run = self._programs.fast_path
        memory.return_to_system()

    def _unknown_output(self, names: Sequence[str]) -> Exception:
        if isinstance(names, str):
            return TypeError(f"the output names must be a list, such as [{names!r}]")
        name = next(name for name in names if name not in self._positions)
        return errors.InvalidArgument(
            f"Invalid output name: {name}. The model's outputs are {list(self._positions)}."
        )


class _DeployedSession(InferenceSession):
    def _open(self) -> ProgramSet:
        if isinstance(self._source, bytes):
            raise TypeError("load_compiled takes the path of a file, not bytes")
        threads, is_profiled = self._options.intra_op_num_threads, self._options.enable_profiling
        return DeployedPrograms(self._source, threads, is_profiled=is_profiled)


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


def _snapshot(options: SessionOptions) -> SessionOptions:
    """Callers reuse their options, and change them, for further sessions."""
    if not isinstance(options, SessionOptions):
        raise TypeError(f"expected onnxjit.SessionOptions, got {type(options)}")
    if options.intra_op_num_threads < 0:
        raise errors.InvalidArgument(
            f"intra_op_num_threads cannot be negative, but is {options.intra_op_num_threads}"
        )
    return replace(
        options,
        config_entries=dict(options.config_entries),
        dimension_overrides=dict(options.dimension_overrides),
    )


def _check_providers(
    providers: Providers | None, options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """The options of those that are available."""
    if isinstance(providers, str):
        raise ValueError(f"providers must be a list, such as [{providers!r}]")
    if options and len(options) != len(providers or ()):
        raise ValueError("'providers' and 'provider_options' should be the same length")
    available = get_available_providers()
    chosen = {}
    for number, provider in enumerate(providers or ()):
        listed = options[number] if options else {}
        name, own = (provider, listed) if isinstance(provider, str) else provider
        if name in available:
            chosen[name] = {str(key): str(value) for key, value in (own or {}).items()}
        else:
            message = f"The provider {name!r} is not available. Using {', '.join(available)}."
            warnings.warn(message, UserWarning, stacklevel=3)
    return chosen
