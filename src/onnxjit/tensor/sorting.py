"""Ordering the elements of rows."""

from dataclasses import dataclass

import numpy as np

from onnxjit import dims, errors
from onnxjit.dims import Size
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, node
from onnxjit.tensor.dtypes import I64, Array, computed
from onnxjit.tensor.movement import full
from onnxjit.tensor.scope import require


@dataclass(frozen=True)
class TopIndices(Primitive):
    """Where the best elements of each row are, best first. Its shape says how many.

    Equal elements keep their order, and NaN is greater than every number.
    """

    largest: bool

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        rows = source.astype(computed(source.dtype))
        if self.largest:
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1]
        else:
            order = np.argsort(rows, stable=True)
        return np.asarray(order[..., : at.shape[-1]], I64)


def top_indices(x: Tensor, count: Size, *, largest: bool = True) -> Tensor:
    """See `TopIndices`. With the length of the last axis as `count`, this is a full sort."""
    fits = dims.at_most(0, count) * dims.at_most(count, x.shape[-1])
    message = ("cannot select ", count, " of ", x.shape[-1], " elements")
    require(fits, *message, error=errors.InvalidArgument)
    shape = (*x.shape[:-1], count)
    return full(shape, 0, I64) if 0 in shape else node(TopIndices(largest), [x], shape, I64)
