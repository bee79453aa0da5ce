"""Another name for the extension module, which ONNX Runtime's own tools import."""

from typing import Any

from onnxjit import *  # noqa: F403
from onnxjit import NotImplemented as NotImplemented
from onnxjit.compat import real


def __getattr__(name: str) -> Any:
    if name.startswith("quantize_") and (extension := real.extension()):
        return getattr(extension, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
