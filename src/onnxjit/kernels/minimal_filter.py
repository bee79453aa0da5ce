"""Winograd's minimal filtering along one axis: a few outputs from fewer multiplications."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from onnxjit import jit as k
from onnxjit.tensor import Array


@dataclass(frozen=True)
class MinimalFilter:
    """`outputs` results of a filter with `taps` taps. One of each is no transform at all."""

    outputs: int
    taps: int

    _ROOTS: ClassVar[Mapping[int, Sequence[float]]] = {
        4: (1,), 6: (5 / 8, 3 / 2), 8: (1 / 2, 1, 2), 10: (3 / 8, 7 / 8, 5 / 4, 5 / 2),
    }  # fmt: skip
    """By the number of points; used with both signs, and with 0 and infinity.

    They are the multiples of 1/8 that amplify rounding least, and keep the transforms exact in f32.
    """

    @classmethod
    def all_for(cls, taps: int) -> list[MinimalFilter]:
        if taps == 1:
            return [cls(1, 1)]
        return [cls(points - taps + 1, taps) for points in cls._ROOTS if points > taps]

    @property
    def scale(self) -> int:
        """How many times too large its results are."""
        return 1

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @cached_property
    def input_matrix(self) -> Array:
        rows = [
            np.append(polyfromroots(np.delete(self._roots, n)), 0) for n in range(self.points - 1)
        ]
        return np.array([*rows, polyfromroots(self._roots)])

    @cached_property
    def weight_matrix(self) -> Array:
        return np.asarray(self._powers(self.taps) / self._divisors[:, None])

    @cached_property
    def output_matrix(self) -> Array:
        return self._powers(self.outputs).T

    @cached_property
    def error_growth(self) -> float:
        """Its typical rounding error, over that of the plain sum."""
        variances = (self.weight_matrix**2).sum(1) * (self.input_matrix**2).sum(1)
        return float(np.sqrt(np.mean(self.output_matrix**2 @ variances) / self.taps))

    def transform_inputs(self, inputs: Sequence[k.Value]) -> list[k.Value]:
        """The rows of opposite roots differ only in the signs of their odd entries."""
        matrix = self.input_matrix
        if self.points == 1:
            return list(inputs)
        pairs = []
        for row in matrix[1:-1:2]:
            even, odd = _combine(row[::2], inputs[::2]), _combine(row[1::2], inputs[1::2])
            pairs += [even + odd, even - odd]
        return [_combine(matrix[0], inputs), *pairs, _combine(matrix[-1], inputs)]

    def transform_outputs(self, products: Sequence[k.Value]) -> list[k.Value]:
        """Even powers see only the sums of opposite roots' products, and odd the differences."""
        if self.points == 1:
            return list(products)
        first, *paired, last = products
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _combine([row[0], *row[1:-1:2], row[-1]], [first, *by_parity[power % 2], last])
            for power, row in enumerate(self.output_matrix)
        ]

    @cached_property
    def _roots(self) -> Array:
        if self.points == 1:
            return np.empty(0)
        return np.array(
            [0, *(sign * root for root in self._ROOTS[self.points] for sign in (1, -1))], float
        )

    @cached_property
    def _divisors(self) -> Array:
        others = [np.prod(root - np.delete(self._roots, n)) for n, root in enumerate(self._roots)]
        return np.array([*others, 1])

    def _powers(self, count: int) -> Array:
        return np.vstack([self._roots[:, None] ** np.arange(count), np.eye(count)[-1]])


@dataclass(frozen=True)
class IntegerFilter(MinimalFilter):
    """Its matrices are whole numbers, so it is exact."""

    _ROOTS: ClassVar[Mapping[int, Sequence[float]]] = {4: (1,), 6: (1, 2)}

    @property
    def scale(self) -> int:
        return math.lcm(*map(int, self._divisors))

    @cached_property
    def weight_matrix(self) -> Array:
        return np.rint(super().weight_matrix * (self.scale / self._deferred)[:, None])

    @cached_property
    def output_matrix(self) -> Array:
        return np.asarray(super().output_matrix * self._deferred)

    @property
    def _deferred(self) -> Array:
        """The last point's weights would outgrow 16 bits if they took all of the scale."""
        return np.array([*[1] * (self.points - 1), math.gcd(self.scale, 3)])


def _combine(factors: Sequence[float] | Array, values: Sequence[k.Value]) -> k.Value:
    terms = [(float(f), value) for f, value in zip(factors, values, strict=True) if f]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = (
            total + value
            if factor == 1
            else total - value
            if factor == -1
            else k.fma(value, factor, total)
        )
    return total
