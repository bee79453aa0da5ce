"""Keeping *odd* vectors in registers: those of several, whose lanes are no power of two.

LLVM carries one into a loop or a branch as single numbers. Padded, it travels whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_NAME = re.compile(r"%v\d+")


class OddVector(NamedTuple):
    scalar: str
    lanes: int

    @property
    def padded_type(self) -> str:
        return f"<{self._padded_lanes} x {self.scalar}>"

    def pad(self, name: str) -> str:
        """The instruction, as `trim` gives too."""
        return self._resize(f"<{self.lanes} x {self.scalar}>", name, self._padded_lanes)

    def trim(self, name: str) -> str:
        return self._resize(self.padded_type, name, self.lanes)

    def _resize(self, type: str, name: str, lanes: int) -> str:
        picks = ", ".join(f"i32 {n if n < self.lanes else 'poison'}" for n in range(lanes))
        return f"shufflevector {type} {name}, {type} poison, <{lanes} x i32> <{picks}>"

    @property
    def _padded_lanes(self) -> int:
        return 1 << self.lanes.bit_length()


def pad_between_blocks(lines: Sequence[str], odd: Mapping[str, OddVector]) -> Iterator[str]:
    """A function's lines, in which other blocks trim each of these values from a padded copy."""
    block, homes = 0, dict[str, int]()
    for number, line in enumerate(lines):
        block += line.endswith(":")
        names = [name for name in dict.fromkeys(_NAME.findall(line)) if name in odd]
        for name in (name for name in names if homes.get(name, block) != block):
            yield f"{name}.{number} = {odd[name].trim(f'{name}.whole')}"
            line = re.sub(rf"{name}\b", f"{name}.{number}", line)
        yield line
        for name in (name for name in names if name not in homes):
            homes[name] = block
            yield f"{name}.padded = {odd[name].pad(name)}"
            # Or LLVM would see that trimming undoes the padding.
            yield f"{name}.whole = freeze {odd[name].padded_type} {name}.padded"
