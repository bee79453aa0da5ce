"""What every kernel of onnxjit's own is on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.jit import gpu
from onnxjit.kernels.base import Job

type Measure = Callable[[Size], int]
"""Gives a size's value in one run."""


@dataclass(frozen=True)
class Layout:
    """How threads divide the work. Code is compiled for each, and serves all sizes that it fits."""

    threads: int = 128
    """In a block."""
    width: int = 1
    team: int = 1
    trips: int = 0
    """If not 0, the most steps of a thread in any pass. They are unrolled, so that what one pass
    computes is still in registers for the next."""
    items_each: int = 1
    """How many items a thread takes, if it works alone."""
    is_long: bool = False
    """Whether counting takes 64 bits."""


class Launchable(ABC):
    pointers: Sequence[int]
    numbers: Sequence[int]
    symbols: Sequence[Symbol]
    """Its parameters are these slots and symbols, in this order."""

    @abstractmethod
    def layout(self, measure: Measure) -> Layout: ...

    @abstractmethod
    def blocks(self, layout: Layout, measure: Measure) -> int: ...

    @abstractmethod
    def emit(self, job: Job, layout: Layout) -> None:
        """The code of one thread."""

    def routine(self, layout: Layout, target: k.Target) -> k.Routine:
        names = (*self.pointers, *self.numbers, *self.symbols)

        def body(*given: k.Pointer | k.Value) -> None:
            gpu.launch_with(layout.threads)
            self.emit(cast(Job, _Parameters(dict(zip(names, given, strict=True)))), layout)

        kinds = [k.PointerTo(k.U8)] * len(self.pointers)
        numbers = [k.I64] * (len(names) - len(kinds))
        return k.define(type(self).__name__, target, [*kinds, *numbers], body)


class _Parameters:
    """As much of a `Job` as expressions need."""

    def __init__(self, given: Mapping[object, k.Pointer | k.Value]) -> None:
        self._given = given
        self._sizes = k.SizeEvaluator(self.argument)

    def buffer(self, slot: int, dtype: k.DType) -> k.Pointer:
        return cast(k.Pointer, self._given[slot]).view(dtype)

    def argument(self, slot: int | Symbol) -> k.Value:
        return cast(k.Value, self._given[slot])

    def size(self, size: Size) -> k.Integer:
        with k.at_entry():
            return self._sizes(size)

    def report(self, slot: int, *values: k.Integer) -> None:
        """Each message has words of its own: a flag, and then the values."""
        for number, value in enumerate((1, *values)):
            self.buffer(slot, k.I64)[number] = value
