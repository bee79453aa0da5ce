"""Settings for sessions and runs, under ONNX Runtime's names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.values import OrtValue

DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"
"""The key of a configuration entry that lists names, with commas between them."""
SHRINK_ARENAS = "memory.enable_memory_arena_shrinkage"
"""The key of a run's configuration entry that lists devices, with semicolons between them."""

Precision = Literal["f32", "bf16"]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """How many threads one run may use. 0 stands for all the cores that the process may use."""
    on_compile_progress: Callable[[int, int], None] | None = None
    """Called with the number of kernels that are compiled, and the number there are."""
    config_entries: dict[str, str] = field(default_factory=dict)
    dimension_overrides: dict[str, int] = field(default_factory=dict)
    denotation_overrides: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, NDArray[Any]] = field(default_factory=dict)
    providers: dict[str, dict[str, str]] = field(default_factory=dict)
    """The options of each, in the order of preference."""
    enable_profiling: bool = False
    """Whether to time every kernel of every run, until the session's `end_profiling`."""
    profile_file_prefix: str = "onnxruntime_profile_"
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """Which graph rewrites come before the compiler, which always fuses and folds."""
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where to write the optimized model, as standard ONNX."""
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    use_per_session_threads: bool = True
    """If not, `set_global_thread_pool_sizes` says how many threads a run may use."""
    log_severity_level: int = -1
    logid: str = ""

    # These steer parts of ONNX Runtime that a compiled program does not have.
    inter_op_num_threads: int = 0
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0

    @property
    def precision(self) -> Precision:
        value = self.config_entries.get("onnxjit.precision", "f32")
        if value not in get_args(Precision):
            raise errors.InvalidArgument(f"onnxjit.precision must be f32 or bf16, not {value!r}")
        return cast(Precision, value)

    @property
    def uses_cache(self) -> bool:
        value = self.config_entries.get("onnxjit.cache", "1")
        if value not in ("0", "1"):
            raise errors.InvalidArgument(f"onnxjit.cache must be 0 or 1, not {value!r}")
        return value == "1"

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.config_entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Compile for just this size of the dimension."""
        self.dimension_overrides[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.denotation_overrides[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Compile with this tensor in place of the model's own."""
        if name in self.initializers:
            raise errors.InvalidArgument(f"an initializer named {name!r} has already been added")
        self.initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        """For the sessions that are given no list of providers."""
        self.providers[name] = {str(key): str(value) for key, value in options.items()}

    def has_providers(self) -> bool:
        return bool(self.providers)

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(
            f"{path} is built for ONNX Runtime: define its operators with onnxjit.custom_operator"
            " or onnxjit.host_operator"
        )


class RunOptions:
    __slots__ = (
        "cancel", "config_entries", "log_severity_level", "log_verbosity_level", "logid",
        "only_execute_path_to_fetches",
    )  # fmt: skip

    def __init__(
        self, *, terminate: bool = False, config_entries: Mapping[str, str] | None = None
    ) -> None:
        self.cancel = np.array([terminate], np.int64)
        """The word that running programs watch."""
        self.config_entries = dict(config_entries or {})
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While it is set, runs with these options fail, even those that have begun."""
        return bool(self.cancel[0])

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        self.cancel[0] = bool(is_set)

    @property
    def shrinks_arenas(self) -> bool:
        devices = self.config_entries.get(SHRINK_ARENAS)
        if devices and not set(devices.split(";")) <= {"cpu", "cpu:0", "gpu", "gpu:0", ""}:
            raise errors.InvalidArgument(f"{SHRINK_ARENAS} must be cpu:0 or gpu:0, not {devices!r}")
        return bool(devices)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.config_entries, key)


def _size(dimension: str, size: int) -> int:
    if size < 0:
        raise errors.InvalidArgument(f"the dimension {dimension!r} cannot have the size {size}")
    return int(size)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration with the key {key!r}")
    return entries[key]


def provider_entry(provider: str, option: str) -> str:
    """The key of the configuration entry that holds a provider's option, as in ONNX Runtime."""
    return f"ep.{provider.lower()}.{option}"
