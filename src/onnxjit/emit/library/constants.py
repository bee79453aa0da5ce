"""The texts and tables that a C library's own functions read."""

from collections.abc import Sequence

import numpy as np

from onnxjit import jit as k
from onnxjit.jit.shared import address_of

CONSTANTS = "onnxjit_constants"
BLANK = 0xFF
"""Stands for a number in a text. UTF-8 never uses this byte."""


class Constants:
    def __init__(self) -> None:
        self.contents = bytearray()

    def text(self, *parts: str | None) -> k.Pointer:
        return self.at(self.add_text(*parts))

    def words(self, numbers: Sequence[int]) -> k.Pointer:
        return self.at(self.add_words(numbers)).view(k.I64)

    def at(self, offset: k.Integer) -> k.Pointer:
        with k.at_entry():
            start = address_of(CONSTANTS)
        return start + offset

    def add_text(self, *parts: str | None) -> int:
        """A C string, with a `BLANK` for each None."""
        return self._add(b"".join(map(_encode, parts)) + b"\0")

    def add_words(self, numbers: Sequence[int]) -> int:
        return self._add(np.array(numbers, np.int64).tobytes())

    def _add(self, piece: bytes) -> int:
        offset = len(self.contents)
        self.contents += piece + bytes(-len(piece) % 8)
        return offset


def _encode(part: str | None) -> bytes:
    return bytes([BLANK]) if part is None else part.replace("\0", "\\0").encode(errors="replace")
