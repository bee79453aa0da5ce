"""An ONNX runtime that compiles whole models to native code, with ONNX Runtime's interface."""

import importlib
from types import ModuleType

from onnxjit.binding import IOBinding
from onnxjit.compat import install_as_onnxruntime
from onnxjit.custom import custom_operator, host_operator
from onnxjit.environment import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
)
from onnxjit.errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProgram,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    RuntimeException,
)
from onnxjit.errors import NotImplemented as NotImplemented
from onnxjit.log import (
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from onnxjit.optimize import optimize
from onnxjit.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from onnxjit.process import (
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    set_global_thread_pool_sizes,
    set_seed,
)
from onnxjit.runtime.signature import ModelMetadata, NodeArg
from onnxjit.runtime.values import OrtDevice, OrtValue
from onnxjit.session import InferenceSession, load_compiled

__version__ = "0.1.0"

# `NotImplemented` is left out, or `import *` would hide Python's own.
__all__ = [
    "DeviceReset", "EPFail", "EngineError", "Error", "ExecutionMode", "ExecutionOrder", "Fail",
    "GraphOptimizationLevel", "IOBinding", "InferenceSession", "InvalidArgument", "InvalidGraph",
    "InvalidProgram", "InvalidProtobuf", "ModelLoadCanceled", "ModelLoaded", "ModelMetadata",
    "ModelRequiresCompilation", "NoModel", "NoSuchFile", "NodeArg", "NotFound", "OrtDevice",
    "OrtValue", "RunOptions", "RuntimeException", "SessionOptions", "custom_operator",
    "disable_telemetry_events", "enable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_build_info", "get_device", "get_version_string",
    "has_collective_ops", "host_operator", "install_as_onnxruntime", "load_compiled", "optimize",
    "preload_dlls", "set_default_logger_callback", "set_default_logger_severity",
    "set_default_logger_verbosity", "set_global_thread_pool_sizes", "set_seed",
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    """The modules that few programs need are imported when they are first named."""
    if name in ("backend", "capi", "tensor"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
