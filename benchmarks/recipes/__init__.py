"""How each benchmark model is made. Importing a module registers its recipes."""

import importlib
import os
import pkgutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
