"""Settings for sessions and runs, under ONNX Runtime's names."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, cast, get_args

from onnxjit import errors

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
    enable_profiling: bool = False
    """Whether to time every kernel of every run, until the session's `end_profiling`."""
    profile_file_prefix: str = "onnxruntime_profile_"
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """Which graph rewrites come before the compiler, which always fuses and folds."""
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where to write the optimized model, as standard ONNX."""

    # These steer parts of ONNX Runtime that a compiled program does not have.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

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
        if size < 0:
            raise errors.InvalidArgument(f"the dimension {name!r} cannot have the size {size}")
        self.dimension_overrides[name] = int(size)


@dataclass(slots=True, kw_only=True)
class RunOptions:
    terminate: bool = False
    """While it is set, runs with these options fail."""
    config_entries: dict[str, str] = field(default_factory=dict)
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    @property
    def shrinks_arenas(self) -> bool:
        devices = self.config_entries.get(SHRINK_ARENAS)
        if devices and not set(devices.split(";")) <= {"cpu", "cpu:0", ""}:
            raise errors.InvalidArgument(f"{SHRINK_ARENAS} must be cpu:0, not {devices!r}")
        return bool(devices)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.config_entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration with the key {key!r}")
    return entries[key]


def provider_entry(provider: str, option: str) -> str:
    """The key of the configuration entry that holds a provider's option, as in ONNX Runtime."""
    return f"ep.{provider.lower()}.{option}"
