"""Kernels: Python that emits the code of one step. One file for each family."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)  # which registers the dense kernels
