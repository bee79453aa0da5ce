"""What tells one version of the compiler from another, found without importing it."""

import os
import sys
from contextlib import suppress
from functools import cache

from onnxjit.source import digest_of

_LIBRARIES = ("llvmlite-", "ml_dtypes-", "numpy-", "onnx-", "onnx_ir-")


@cache
def compiler_fingerprint() -> str:
    """Covers onnxjit's own source, and the versions of Python and of the libraries it uses."""
    parts = [sys.version.encode(), *map(str.encode, _installed_libraries())]
    for folder, subfolders, names in os.walk(os.path.dirname(__file__)):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".pyc"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                parts += name.encode(), file.read()
    return digest_of(b"\0".join(parts))


def _installed_libraries() -> list[str]:
    """Such as "numpy-2.4.6.dist-info". `importlib.metadata` takes longer than a warm start."""
    found: list[str] = []
    for folder in sys.path:
        with suppress(OSError):
            names = sorted(name for name in os.listdir(folder) if name.startswith(_LIBRARIES))
            found += (name for name in names if name.endswith("-info"))
    return found
