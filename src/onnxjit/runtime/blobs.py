"""The runs of bytes in a program file: code, weights and other arrays."""

import mmap
import os
import zlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from onnxjit.runtime import memory, pieces
from onnxjit.runtime.memory import HUGE_PAGE

type Bytes = NDArray[np.uint8]

_BLOCK = 4096
_PIECE = 2 * HUGE_PAGE


class BlobWriter:
    """Appends blobs to a file. Equal ones, such as two CPUs' weights, are written once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._written: dict[tuple[int, int], tuple[int, Bytes]] = {}

    def add(self, content: Bytes) -> list[int]:
        """The blob's place: its offset, size and checksum."""
        key = content.size, _checksum(content)
        if key not in self._written or not np.array_equal(self._written[key][1], content):
            if content.size >= HUGE_PAGE:
                self._file.seek(-self._file.tell() % HUGE_PAGE, os.SEEK_CUR)
            self._written[key] = self._file.tell(), content
            self._file.write(content.data)
        return [self._written[key][0], *key]


def read_blob(file: BinaryIO, place: Sequence[int]) -> Bytes:
    """Page-aligned. A large blob is mapped, so that processes share it."""
    offset, size, expected = place
    if not 0 <= offset <= offset + size <= os.fstat(file.fileno()).st_size:
        raise ValueError(f"the {size} bytes at offset {offset} are not in the file")
    pages = None
    if size >= HUGE_PAGE:
        pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        memory.ask_for_huge_pages(pages)
        content = np.frombuffer(pages, np.uint8)
    else:
        content = memory.allocate(size)
        os.preadv(file.fileno(), [content.data], offset)
    if _checksum(content, pages) != expected:
        raise ValueError(f"the {size} bytes at offset {offset} fail their checksum")
    return content


def _checksum(content: Bytes, pages: mmap.mmap | None = None) -> int:
    """A CRC-32. Of a large blob it takes each block's sum, at the speed of memory."""
    if content.size < HUGE_PAGE:
        return zlib.crc32(content.data)
    whole = content[: content.size // _BLOCK * _BLOCK]

    def sums_at(start: int) -> bytes:
        sums = whole[start : start + _PIECE].view("<u8").reshape(-1, _BLOCK // 8).sum(axis=1)
        if pages is not None:  # runs bring back what they read, which of a table is little
            pages.madvise(mmap.MADV_DONTNEED, start, _PIECE)
        return bytes(sums.tobytes())

    sums = pieces.summarize(sums_at, whole.size, _PIECE)
    return zlib.crc32(sums + content[whole.size :].tobytes())
