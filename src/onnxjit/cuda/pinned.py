"""Arrays for large outputs, in memory that the GPU can write directly.

A copy into new pageable memory takes five times as long, mostly for page faults.
"""

import math
import weakref
from collections import defaultdict

import numpy as np
from cuda.bindings import runtime as cudart

from onnxjit.runtime.cuda import size_class
from onnxjit.runtime.image import new_pages
from onnxjit.tensor import Array, DType

_LEAST_BYTES, _MOST_BYTES = 128 << 10, 256 << 20
"""For one array, and for all together."""


class PinnedPool:
    """An array's memory returns here once the caller drops it. For one thread at a time."""

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[Array]] = defaultdict(list)
        self._total = 0

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        memory = self._take(size_class(nbytes)) if _LEAST_BYTES <= nbytes <= _MOST_BYTES else None
        if memory is None:
            return np.empty(shape, dtype)
        lent = np.frombuffer(
            memory.data, np.uint8, nbytes
        )  # All views of the result refer to this.
        weakref.finalize(lent, self._idle[memory.size].append, memory).atexit = False
        return lent.view(dtype).reshape(shape)

    def release_idle(self) -> None:
        for idle in self._idle.values():
            while idle:
                self._total -= idle.pop().size

    def _take(self, size: int) -> Array | None:
        if self._idle[size]:
            return self._idle[size].pop()
        if self._total + size > _MOST_BYTES:
            self.release_idle()
        if self._total + size > _MOST_BYTES:
            return None
        # Unlike what CUDA allocates, a private mapping is copied for a forked child.
        pages = new_pages(size)
        memory = np.frombuffer(pages, np.uint8)
        [failure] = cudart.cudaHostRegister(
            memory.ctypes.data, size, cudart.cudaHostRegisterPortable
        )
        if not failure:
            unpin = cudart.cudaHostUnregister
            weakref.finalize(
                memory, lambda at, _: unpin(at), memory.ctypes.data, pages
            ).atexit = False
        self._total += size
        return memory
