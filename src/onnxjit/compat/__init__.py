"""Making `import onnxruntime` give onnxjit.

`stand_in/` holds a small package of that name. It goes first in `sys.path`, which `multiprocessing`
hands on to its children, so they find it too.
"""

import importlib
import os
import sys
import warnings

STAND_IN = os.path.join(os.path.dirname(__file__), "stand_in")


def install_as_onnxruntime() -> None:
    """Call it before anything imports `onnxruntime`. No file is changed."""
    sys.path[:] = [STAND_IN, *(folder for folder in sys.path if folder != STAND_IN)]
    imported = sys.modules.get("onnxruntime")
    if str(getattr(imported, "__file__", "")).startswith(STAND_IN):
        return
    if imported is not None:
        message = "onnxruntime is already imported: the modules that have it keep the real one"
        warnings.warn(message, UserWarning, stacklevel=2)
    for name in list(sys.modules):
        if name.partition(".")[0] == "onnxruntime":
            del sys.modules[name]
    importlib.import_module("onnxruntime")
