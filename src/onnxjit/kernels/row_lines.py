"""Going through a product's rows line by line, so that finding each one takes no division."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Dim, Size, Symbol
from onnxjit.dims.functions import Quotient
from onnxjit.kernels.point import Point


class Stretch(NamedTuple):
    """Part of one line."""

    point: Point
    before: k.Integer
    """How many rows come before the line."""
    start: k.Integer
    stop: k.Integer


@dataclass(frozen=True)
class RowLines:
    row: Symbol
    length: Size

    @staticmethod
    def dividing(row: Symbol, sizes: Iterable[Size]) -> RowLines:
        """As long as the least that the sizes divide the row by; or one line of all the rows."""
        whole = [divisor for divisor in _divisors(row, sizes) if row.extent % divisor == 0]
        return RowLines(row, min(whole, key=dims.typical, default=row.extent))

    @property
    def x(self) -> Symbol:
        """Runs along a line."""
        return dims.counter("#x", self.length)

    @property
    def renaming(self) -> dict[Symbol, Size]:
        return {self.row: self.x if self.is_single else self._line * self.length + self.x}

    @property
    def is_single(self) -> bool:
        return self.length == self.row.extent

    def between(self, point: Point, first: k.Integer, end: k.Integer) -> Iterator[Stretch]:
        """Emit a loop over the lines that these rows lie in."""
        if self.is_single:
            yield Stretch(point.at({}), 0, first, end)
            return
        length = point.job.size(self.length)
        for number in k.loop(k.quotient(first, length), k.ceildiv(end, length)):
            before = number * length
            start, stop = k.larger(first - before, 0), k.smaller(end - before, length)
            yield Stretch(point.at({self._line: number}), before, start, stop)

    @property
    def _line(self) -> Symbol:
        return dims.counter("#line", self.row.extent)


def _divisors(row: Symbol, sizes: Iterable[Size]) -> Iterator[Size]:
    atoms = {atom for size in sizes if isinstance(size, Dim) for atom in size.atoms}
    for atom in sorted(atoms, key=lambda atom: atom.serial):
        if isinstance(atom, Quotient) and row in atom.symbols:
            dividend, divisor = atom.arguments
            yield from [divisor] if dividend is row else _divisors(row, [dividend])
