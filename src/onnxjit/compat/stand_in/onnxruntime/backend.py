"""The backend interface of the ONNX standard."""

from onnxjit.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
