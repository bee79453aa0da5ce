"""Whether a product should skip the zeros in its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.jit import Target
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.products import Product
from onnxjit.kernels.sparse_gemm import SparseGemm
from onnxjit.kernels.sparse_tile import Sparse, sparse_cost
from onnxjit.kernels.tile import Tile
from onnxjit.lower.quantized import as_quantized
from onnxjit.lower.reader import Reader
from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, Pad, View
from onnxjit.tensor.pointwise import bound_on, is_call
from onnxjit.tensor.traversal import evaluate_fixed

_LEAST_GAIN = 1.15
"""Below this, rows with fewer zeros than usual would lose too much."""
_MOST_STEPS_BACK = 12


@dataclass(frozen=True)
class Skipping:
    tile: Tile
    weights: Tensor
    gain: float
    """Over the plain sum."""

    def kernel(self, plain: Gemm, reader: Reader) -> SparseGemm:
        return plain.recast(SparseGemm)


def plan_skipping(
    target: Target, rows: Tensor, weights: Tensor, tap_depth: Size
) -> Skipping | None:
    """The columns of `weights` are its last axis."""
    is_plain = weights.is_fixed and weights.dtype == T.F32 and not as_quantized(weights)
    if not (target.vector_bytes >= 32 and is_plain and is_rectified(rows)):
        return None
    columns = dims.typical(weights.shape[-1])
    tile = Sparse.tile_for(target, dims.typical(tap_depth), columns)
    if tile is None:
        return None
    gain = Tile.fitting(target, Product(T.F32), columns).cost(columns) / sparse_cost(tile, columns)
    # Zero times a weight that is not finite is NaN.
    is_sound = gain >= _LEAST_GAIN and np.isfinite(evaluate_fixed(weights)).all()
    return Skipping(tile, weights, gain) if is_sound else None


def is_rectified(x: Tensor, steps: int = _MOST_STEPS_BACK) -> bool:
    """Whether it has the zeros of a ReLU, which are usually half of its elements or more."""
    if steps == 0 or x.is_fixed:
        return False
    if bounded := bound_on(x):
        name, inner, bound = bounded
        return bound == 0 if name == "max" else bound > 0 and is_rectified(inner, steps - 1)
    if isinstance(x.op, View | Pad) or is_call(x, "div"):
        deciding = x.sources[:1]
    elif isinstance(x.op, Concat):
        deciding = x.sources
    elif is_call(x, "mul"):
        # Not any factor will do: that of a hard swish is a ReLU that is seldom 0.
        deciding = tuple(source for source in x.sources if source.size == x.size)
    else:
        return False
    return bool(deciding) and all(is_rectified(source, steps - 1) for source in set(deciding))
