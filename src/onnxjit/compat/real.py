"""What the stand-in borrows from the real ONNX Runtime, if that is installed."""

import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from onnxjit.compat import STAND_IN


def package_folders() -> list[str]:
    """Where its tools are: `quantization`, `transformers` and the like. Empty if it is absent."""
    spec = PathFinder.find_spec("onnxruntime", [path for path in sys.path if path != STAND_IN])
    return list(spec.submodule_search_locations or ()) if spec else []


@cache
def extension() -> ModuleType | None:
    """Its native module, which has the routines that its quantizers pack weights with."""
    folders = [os.path.join(folder, "capi") for folder in package_folders()]
    spec = PathFinder.find_spec("onnxruntime_pybind11_state", folders)
    if spec is None or spec.loader is None:
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
