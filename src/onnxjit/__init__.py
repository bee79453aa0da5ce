"""An ONNX runtime that compiles whole models to native code, with ONNX Runtime's interface."""

import importlib
from types import ModuleType

from onnxjit.custom import custom_operator, host_operator
from onnxjit.environment import (
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from onnxjit.errors import (
    EngineError,
    EPFail,
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProgram,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    RuntimeException,
)
from onnxjit.errors import NotImplemented as NotImplemented
from onnxjit.optimize import optimize
from onnxjit.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from onnxjit.runtime.signature import ModelMetadata, NodeArg
from onnxjit.session import InferenceSession, load_compiled

__version__ = "0.1.0"

# `NotImplemented` is left out, or `import *` would hide Python's own.
__all__ = [
    "EPFail", "EngineError", "Error", "ExecutionMode", "ExecutionOrder", "Fail",
    "GraphOptimizationLevel", "InferenceSession", "InvalidArgument", "InvalidGraph",
    "InvalidProgram", "InvalidProtobuf", "ModelLoaded", "ModelMetadata", "NoModel", "NoSuchFile",
    "NodeArg", "RunOptions", "RuntimeException", "SessionOptions", "custom_operator",
    "disable_telemetry_events", "get_available_providers", "get_device", "host_operator",
    "load_compiled", "optimize", "set_default_logger_severity",
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    """The modules that need `onnx` or the compiler are imported when they are first named."""
    if name in ("backend", "tensor"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
