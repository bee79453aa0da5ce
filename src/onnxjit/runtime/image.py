"""Machine code, and putting it into executable memory."""

import ctypes
import mmap
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnxjit import errors

libc = ctypes.CDLL(None, use_errno=True)


def new_pages(size: int, protection: int = mmap.PROT_READ | mmap.PROT_WRITE) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE, protection)
    except OSError as failure:
        raise errors.RuntimeException(f"there is not enough memory for {size:,} bytes") from failure


@dataclass(frozen=True)
class Image:
    """Position-independent code."""

    code: bytes
    exports: Mapping[str, int]
    """Where each entry point starts."""
    imports: Mapping[str, int]
    """Where the loader writes the address of each outside function."""


class LoadedImage:
    """An image that can be called for as long as this object lives."""

    def __init__(self, image: Image, provided: Mapping[str, int]) -> None:
        self._memory = new_pages(len(image.code))
        self._memory.write(image.code)
        for name, offset in image.imports.items():
            address = provided.get(name) or _system_function(name)
            self._memory[offset : offset + 8] = address.to_bytes(8, "little")
        base = np.frombuffer(self._memory, np.uint8).ctypes.data
        start, end = ctypes.c_void_p(base), ctypes.c_void_p(base + len(image.code))
        if libc.mprotect(start, ctypes.c_size_t(len(image.code)), mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "this process may not make memory executable")
        if platform.machine() == "aarch64":
            ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](start, end)
        self.exports = {name: base + offset for name, offset in image.exports.items()}


@cache
def _system_function(name: str) -> int:
    """An address in the C library, its maths library or the Python interpreter."""
    library = libc if hasattr(libc, name) else ctypes.CDLL("libm.so.6")
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
