"""Reading a FlatBuffer that may be damaged or hostile.

The `flatbuffers` package has no verifier for Python: it follows whatever offsets it is given.
"""

import struct
from collections.abc import Iterator
from typing import Any

_DEEPEST = 100
_STRING_DISCOUNT = 16
"""Writers store each name once, however often it is used, so strings may add up to more."""
_SPARE_BYTES = 1 << 20


class Damaged(ValueError):
    pass


class Buffer:
    """Each table can be read once, so time and memory stay in proportion to the file."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._visited: set[int] = set()
        self._bytes_left = len(content) + _SPARE_BYTES

    def root(self) -> Table:
        return Table(self, self.follow(0), depth=0)

    def number(self, code: str, at: int) -> Any:
        """`code` is a format of `struct`."""
        self._require_inside(at, struct.calcsize(code))
        return struct.unpack_from(code, self._content, at)[0]

    def follow(self, at: int) -> int:
        return at + int(self.number("<I", at))

    def vector(self, at: int, item_size: int, discount: int = 1) -> bytes:
        length = self.number("<I", at) * item_size
        self._require_inside(at + 4, length)
        self._bytes_left -= length // discount
        if self._bytes_left < 0:
            raise Damaged("its parts overlap")
        return self._content[at + 4 : at + 4 + length]

    def visit(self, at: int) -> None:
        if at in self._visited:
            raise Damaged(f"the table at byte {at} is used twice")
        self._visited.add(at)

    def _require_inside(self, at: int, length: int) -> None:
        if not 0 <= at <= len(self._content) - length:
            size = len(self._content)
            raise Damaged(f"it has {size} bytes, but points to {length} at byte {at}")


class Table:
    """Its fields go by their slots in the schema. One that is absent reads as empty."""

    def __init__(self, buffer: Buffer, at: int, depth: int) -> None:
        if depth > _DEEPEST:
            raise Damaged("it is nested too deeply")
        buffer.visit(at)
        self._buffer, self._at, self._depth = buffer, at, depth
        self._layout = at - buffer.number("<i", at)
        self._slots = buffer.number("<H", self._layout) // 2 - 2

    def has(self, slot: int) -> bool:
        return self._field(slot) is not None

    def number(self, slot: int, code: str, default: int = 0) -> Any:
        at = self._field(slot)
        return default if at is None else self._buffer.number(f"<{code}", at)

    def numbers(self, slot: int, code: str) -> list[Any]:
        items = self.data(slot, struct.calcsize(f"<{code}"))
        return [number for (number,) in struct.iter_unpack(f"<{code}", items)]

    def data(self, slot: int, item_size: int = 1) -> bytes:
        at = self._target(slot)
        return b"" if at is None else self._buffer.vector(at, item_size)

    def string(self, slot: int) -> bytes:
        at = self._target(slot)
        return b"" if at is None else self._buffer.vector(at, 1, _STRING_DISCOUNT)

    def strings(self, slot: int) -> list[bytes]:
        return [self._buffer.vector(at, 1, _STRING_DISCOUNT) for at in self._targets(slot)]

    def text(self, slot: int) -> str:
        return self.string(slot).decode()

    def texts(self, slot: int) -> list[str]:
        return [string.decode() for string in self.strings(slot)]

    def table(self, slot: int, what: str) -> Table:
        at = self._target(slot)
        if at is None:
            raise Damaged(f"{what} is missing")
        return Table(self._buffer, at, self._depth + 1)

    def tables(self, slot: int) -> Iterator[Table]:
        return (Table(self._buffer, at, self._depth + 1) for at in self._targets(slot))

    def _field(self, slot: int) -> int | None:
        offset = self._buffer.number("<H", self._layout + 4 + 2 * slot) if slot < self._slots else 0
        return self._at + offset if offset else None

    def _target(self, slot: int) -> int | None:
        at = self._field(slot)
        return None if at is None else self._buffer.follow(at)

    def _targets(self, slot: int) -> list[int]:
        first = (self._target(slot) or 0) + 4
        return [first + 4 * n + offset for n, offset in enumerate(self.numbers(slot, "I"))]
