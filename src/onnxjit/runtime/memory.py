"""Page-aligned memory that native code reads."""

import contextlib
import mmap
from functools import cache

import numpy as np
from numpy.typing import NDArray

from onnxjit.runtime.image import libc, new_pages

HUGE_PAGE = 2 << 20
_LARGEST_REUSED = 31 << 20


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes; large blocks use huge pages, which spare the TLB when weights stream."""
    slack = HUGE_PAGE if size >= HUGE_PAGE else 0
    pages = new_pages(size + slack + 1)
    memory = np.frombuffer(pages, np.uint8)
    if not slack:
        return memory[:size]
    ask_for_huge_pages(pages)
    start = -memory.ctypes.data % HUGE_PAGE
    return memory[start : start + size]


def words(count: int) -> NDArray[np.int64]:
    return allocate(8 * count).view(np.int64)


def ask_for_huge_pages(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):  # a kernel may be built without them
        pages.madvise(mmap.MADV_HUGEPAGE)


@cache
def keep_freed_outputs() -> None:
    """Have the C library reuse their memory, where it would map new pages for each run's.

    glibc does so for blocks up to the size of the largest that it has unmapped; see mallopt(3).
    """
    np.empty(_LARGEST_REUSED, np.uint8)


def return_to_system() -> None:
    """The C library would keep what has been freed for its next allocations."""
    libc.malloc_trim(0)
