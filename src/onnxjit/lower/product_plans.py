"""Choosing how a product does its arithmetic: skipping zeros, crossed, or as the plain sum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.padded_gemm import PaddedGemm
from onnxjit.kernels.shallow_gemm import ShallowGemm
from onnxjit.kernels.slabs import MatrixKernel
from onnxjit.kernels.sparse_gemm import SparseGemm
from onnxjit.kernels.sparse_tile import Sparse, sparse_cost
from onnxjit.kernels.tile import Tile
from onnxjit.lower.crossing import Crossing, plan_crossing
from onnxjit.lower.quantized import as_quantized
from onnxjit.lower.reader import Reader
from onnxjit.lower.sparsity import is_rectified
from onnxjit.tensor import Tensor
from onnxjit.tensor.traversal import evaluate_fixed
from onnxjit.tuning.cpu import Choice

_LEAST_GAIN = 1.15
"""Below this, rows with fewer zeros than usual would lose too much."""
_SPEED_OF_RUNS = 0.9
"""Of `PaddedGemm` on the taps that it keeps."""


class Factors(NamedTuple):
    left: Tensor
    weights: Tensor
    """Its columns are its last axis."""
    tap_depth: Size
    share_inside: float = 1
    """Of the taps; the rest are padding."""


@dataclass(frozen=True)
class Plan:
    tile: Tile
    weights: Tensor
    kind: type[MatrixKernel] = Gemm
    gain: float = 1
    """Over the plain sum."""

    @property
    def may_compress(self) -> bool:
        """Whether the kernel can unpack weights that are stored in fewer bits."""
        return self.kind is Gemm

    def kernel(self, plain: Gemm, reader: Reader) -> MatrixKernel:
        is_shallow = self.kind is Gemm and ShallowGemm.can_replace(plain)
        return plain.recast(ShallowGemm if is_shallow else self.kind)


def plan_product(
    tile: Tile, choice: Choice, factors: Factors, rows: Size, *, is_batched: bool
) -> Plan | Crossing:
    """`tile` is the best for the plain sum."""
    _, weights, tap_depth, _ = factors
    plain = Plan(tile, weights)
    if is_batched:
        return plain
    is_dense = choice.is_dense or choice.is_plain or choice.vectors or choice.slab_bytes
    skipping = None if is_dense else plan_skipping(tile, factors)
    # Zero times a weight that is not finite is NaN.
    if skipping and np.isfinite(evaluate_fixed(weights)).all():
        return skipping
    return plan_crossing(tile.target, choice, weights, rows, tap_depth) or plain


def plan_skipping(tile: Tile, factors: Factors) -> Plan | None:
    """The fastest way to leave zeros out, if the weights are finite and there is one that gains."""
    left, weights, tap_depth, share = factors
    if not (weights.is_fixed and weights.dtype == T.F32) or as_quantized(weights):
        return None
    plans = [Plan(tile, weights, PaddedGemm, _SPEED_OF_RUNS / share)] if share < 1 else []
    depth, columns = map(dims.typical, (tap_depth, weights.shape[-1]))
    has_zeros = tile.target.vector_bytes >= 32 and is_rectified(left)
    if has_zeros and (sparse := Sparse.tile_for(tile.target, depth, columns)):
        gain = tile.cost(columns) / sparse_cost(sparse, columns, share / 2)
        plans.append(Plan(sparse, weights, SparseGemm, gain))
    best = max(plans, key=lambda plan: plan.gain, default=None)
    return best if best and best.gain >= _LEAST_GAIN else None
