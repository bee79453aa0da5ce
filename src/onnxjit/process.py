"""ONNX Runtime's functions that concern the whole process."""

import platform
import warnings
from typing import Any

ONNXRUNTIME_VERSION = "1.32.0"
"""The release whose interface onnxjit has."""

global_threads = 0
"""For the sessions that turn `use_per_session_threads` off."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    global global_threads
    global_threads = intra_op_num_threads


def get_version_string() -> str:
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return (
        f"onnxjit on {platform.machine()}, with the interface of ONNX Runtime {ONNXRUNTIME_VERSION}"
    )


def set_seed(seed: int) -> None:
    message = "set_seed has no effect: give the model's random operators a `seed` attribute"
    warnings.warn(message, UserWarning, stacklevel=2)


def has_collective_ops() -> bool:
    return False


def enable_telemetry_events() -> None:
    """There is nothing to turn on: onnxjit reports to no one."""


def preload_dlls(*which: Any, **where: Any) -> None:
    """onnxjit needs none of NVIDIA's or Microsoft's libraries."""
