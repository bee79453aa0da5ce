"""ONNX Runtime's extension module, from which libraries take the exceptions above all."""

from onnxjit import *  # noqa: F403
from onnxjit import NotImplemented as NotImplemented
