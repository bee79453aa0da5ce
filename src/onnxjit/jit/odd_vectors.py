"""Keeping *odd* vectors in registers: those of several, whose lanes are no power of two.

LLVM carries one into a loop or a branch as single numbers. Padded, it travels whole.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_NAME = re.compile(r"%v\d+")


class OddVector(NamedTuple):
    """Its methods spell instructions."""

    scalar: str
    lanes: int

    @property
    def padded_type(self) -> str:
        return f"<{self._padded_lanes} x {self.scalar}>"

    def pad(self, name: str) -> str:
        return self._resize(f"<{self.lanes} x {self.scalar}>", name, self._padded_lanes)

    def seal(self, name: str) -> str:
        """Keeps LLVM from seeing that trimming undoes the padding."""
        return f"freeze {self.padded_type} {name}"

    def trim(self, name: str) -> str:
        return self._resize(self.padded_type, name, self.lanes)

    def _resize(self, type: str, name: str, lanes: int) -> str:
        picks = ", ".join(f"i32 {n if n < self.lanes else 'poison'}" for n in range(lanes))
        return f"shufflevector {type} {name}, {type} poison, <{lanes} x i32> <{picks}>"

    @property
    def _padded_lanes(self) -> int:
        return 1 << self.lanes.bit_length()


def pad_between_blocks(lines: Sequence[str], odd: Mapping[str, OddVector]) -> list[str]:
    """A function's lines, in which other blocks trim each of these values from a padded copy."""
    result, block_start = list(lines), 0
    defined: dict[str, int] = {}
    carried: set[str] = set()
    for number, line in enumerate(lines):
        block_start = number if line.endswith(":") else block_start
        for name in filter(odd.__contains__, dict.fromkeys(_NAME.findall(line))):
            if defined.setdefault(name, number) < block_start:
                trimmed = f"{name}.{number}"
                use = re.sub(rf"{name}\b", trimmed, result[number])
                result[number] = f"{trimmed} = {odd[name].trim(f'{name}.whole')}\n{use}"
                carried.add(name)
    for name in carried:
        padded = f"{name}.padded = {odd[name].pad(name)}"
        result[defined[name]] += f"\n{padded}\n{name}.whole = {odd[name].seal(f'{name}.padded')}"
    return result
