"""Seeing a kernel's loads as the strided matrices that cuBLAS reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnxjit import dims
from onnxjit.cuda.blas import Matrices
from onnxjit.cuda.launchable import Measure
from onnxjit.dims import Symbol
from onnxjit.kernels import expr as E
from onnxjit.runtime.cuda import ALIGNMENT


@dataclass(frozen=True)
class Strided:
    """A load whose offset grows evenly along each of a batch's loops, its rows and its columns."""

    load: E.Load
    start: int
    batch_strides: tuple[int, ...]
    is_transposed: bool
    pitch: int

    @staticmethod
    def of(value: E.Expr, loops: Sequence[Symbol], measure: Measure) -> Strided | None:
        """`loops` end with those down and across a matrix."""
        if not isinstance(value, E.Load):
            return None
        steps = [dims.stride_along(value.offset, loop) for loop in loops]
        known = [n for n in steps if n is not None and dims.symbols_of(n).isdisjoint(loops)]
        if len(known) < len(loops):
            return None
        *batch, down, across = map(measure, known)
        rows, columns = (measure(loop.extent) for loop in loops[-2:])
        start = measure(dims.substitute(value.offset, dict.fromkeys(loops, 0)))
        ways = (False, across, columns, down, rows), (True, down, rows, across, columns)
        for is_transposed, step, length, pitch, pieces in ways:
            pitch = length if pieces == 1 else pitch
            if (step == 1 or length == 1) and pitch >= length and min(batch, default=0) >= 0:
                return Strided(value, start, tuple(batch), is_transposed, pitch)
        return None

    @property
    def alignment(self) -> int:
        distances = (self.start, self.pitch, *self.batch_strides)
        return math.gcd(ALIGNMENT, *(n * self.load.dtype.itemsize for n in distances))

    def address(self, words: Sequence[int]) -> int:
        return words[self.load.slot] + self.start * self.load.dtype.itemsize

    def even_stride(self, batch: Sequence[int]) -> int | None:
        """From each matrix to the next, if that is one distance in a batch of this shape."""
        axes = [(n, stride) for n, stride in zip(batch, self.batch_strides, strict=True) if n > 1]
        least = span = axes[-1][1] if axes else 0
        for size, stride in reversed(axes):
            if stride != span:
                return None
            span *= size
        return least

    def matrices(self, batch: Sequence[int]) -> Matrices:
        stride = self.even_stride(batch) or 0
        return Matrices(self.load.dtype, self.is_transposed, self.pitch, stride, self.alignment)
