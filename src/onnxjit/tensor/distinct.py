"""Telling equal elements from distinct ones."""

from dataclasses import dataclass

import numpy as np

from onnxjit.tensor.core import Evaluation, Primitive, Tensor, node
from onnxjit.tensor.dtypes import I64, Array
from onnxjit.tensor.movement import full


@dataclass(frozen=True)
class NumberDistinct(Primitive):
    """Gives equal elements of a vector one number, counting from 0 as new ones appear.

    All NaNs are equal, and so are both zeros.
    """

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        _, firsts, inverse = np.unique(source, return_index=True, return_inverse=True)
        return np.asarray(np.argsort(np.argsort(firsts))[inverse], I64)


def number_distinct(x: Tensor) -> Tensor:
    return full(x.shape, 0, I64) if 0 in x.shape else node(NumberDistinct(), [x], x.shape, I64)
