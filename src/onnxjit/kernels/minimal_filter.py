"""Winograd's minimal filtering along one axis: a few outputs from fewer multiplications."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from onnxjit import jit as k
from onnxjit.tensor import Array

_ROOTS = {4: (1,), 6: (5 / 8, 3 / 2), 8: (1 / 2, 1, 2), 10: (3 / 8, 7 / 8, 5 / 4, 5 / 2)}
"""By the number of points; used with both signs, and with 0 and infinity.

They are the multiples of 1/8 that amplify rounding least, and keep the transforms exact in f32.
"""


@dataclass(frozen=True)
class MinimalFilter:
    """`outputs` results of a filter with `taps` taps. One of each is no transform at all."""

    outputs: int
    taps: int

    @staticmethod
    def all_for(taps: int) -> list[MinimalFilter]:
        if taps == 1:
            return [MinimalFilter(1, 1)]
        return [MinimalFilter(points - taps + 1, taps) for points in _ROOTS if points > taps]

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
        others = [np.prod(root - np.delete(self._roots, n)) for n, root in enumerate(self._roots)]
        return np.asarray(self._powers(self.taps) / np.array([*others, 1])[:, None])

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
            [0, *(sign * root for root in _ROOTS[self.points] for sign in (1, -1))], float
        )

    def _powers(self, count: int) -> Array:
        return np.vstack([self._roots[:, None] ** np.arange(count), np.eye(count)[-1]])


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
