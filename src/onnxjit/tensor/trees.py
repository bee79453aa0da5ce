"""Ensembles of decision trees, in a normal form that has one kind of comparison.

Features become unsigned keys that are ordered as the floats are. A missing value becomes the
least or the greatest key, and every branch asks whether a key exceeds a threshold.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxjit import dims, errors
from onnxjit.tensor import formulas
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, node
from onnxjit.tensor.dtypes import Array, DType
from onnxjit.tensor.pointwise import bitcast, is_nan, where
from onnxjit.tensor.reduction import identity
from onnxjit.tensor.scope import require


@dataclass(frozen=True, eq=False)
class Forest(Primitive):
    """From keys [rows, columns] to scores [rows, targets].

    The first nodes are the leaves, one for each row of `values`, and are their own children.
    A node may have several parents.
    """

    roots: Array
    columns: Array
    thresholds: Array
    children: Array
    """[nodes, 2]. A row goes to the second if its key exceeds the threshold."""
    values: Array
    """[leaves, 1] if each tree serves one target, else [leaves, targets]."""
    first_targets: Array
    """For each tree, the target that its leaves' first value is for."""
    combine: str
    """"add", "min" or "max"."""

    @cached_property
    def generations(self) -> list[Array]:
        return generations(self.children, len(self.values))

    @cached_property
    def depths(self) -> Array:
        """For each tree, the most branches on the way to a leaf."""
        heights = np.zeros(len(self.children), np.int64)
        for branches in reversed(self.generations):
            heights[branches] = 1 + heights[self.children[branches]].max(1)
        return heights[self.roots]

    def evaluate(self, at: Evaluation, /, keys: Array) -> Array:
        scores = np.full(at.shape, identity(self.combine, at.dtype), at.dtype)
        rows, width = np.arange(len(keys)), self.values.shape[1]
        for root, depth, first in zip(self.roots, self.depths, self.first_targets, strict=True):
            nodes = np.full(len(keys), root)
            for _ in range(depth):
                exceeds = keys[rows, self.columns[nodes]] > self.thresholds[nodes]
                nodes = self.children[nodes, exceeds.astype(np.intp)]
            served = scores[:, first : first + width]
            served[...] = formulas.ON_ARRAYS[self.combine](served, self.values[nodes])
        return scores


def score_trees(keys: Tensor, forest: Forest, targets: int) -> Tensor:
    assert keys.rank == 2 and keys.dtype == forest.thresholds.dtype
    needed = int(forest.columns.max()) + 1
    require(dims.at_most(needed, keys.shape[1]), f"the trees need {needed} features")
    return node(forest, [keys], (keys.shape[0], targets), forest.values.dtype)


def generations(children: Array, leaves: int) -> list[Array]:
    """The branches, in groups such that each comes after all of its parents."""
    waiting = np.bincount(children[leaves:].ravel(), minlength=len(children))
    ready = leaves + np.flatnonzero(waiting[leaves:] == 0)
    found = []
    while ready.size:
        found.append(ready)
        below, arrivals = np.unique(children[ready], return_counts=True)
        waiting[below] -= arrivals
        ready = below[(below >= leaves) & (waiting[below] == 0)]
    require(int(not waiting[leaves:].any()), "a tree has a cycle", error=errors.InvalidGraph)
    return found


def key_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def ordered_keys(x: Tensor, *, missing_is_greatest: bool) -> Tensor:
    """Integers that compare as the floats do. Both zeros have the key in the middle."""
    bits, middle = bitcast(x, key_dtype(x.dtype)), 1 << (8 * x.dtype.itemsize - 1)
    keys = where(bits < middle, bits + middle, -bits)
    return where(is_nan(x), 2 * middle - 1 if missing_is_greatest else 0, keys)
