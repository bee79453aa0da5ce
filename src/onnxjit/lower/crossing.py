"""Whether a product gains from crossing, and what its kernel then needs."""

from dataclasses import dataclass

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.jit import Target
from onnxjit.kernels.balance import STRIDE, Balanced, balance_weights
from onnxjit.kernels.crossed_gemm import CrossedGemm, are_enough
from onnxjit.kernels.crossing import STEP, Crossed
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.products import Product, cut_into_panels
from onnxjit.kernels.tile import Tile
from onnxjit.lower.placement import weight_buffer
from onnxjit.lower.quantized import as_quantized
from onnxjit.lower.reader import Reader
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.traversal import evaluate_fixed
from onnxjit.tuning.cpu import Choice

_MOST_PLAIN_PANELS = 0.5
# In cycles, for one row.
_SAVED_PER_WEIGHT = 1 / 256
_SPENT_PER_ROW, _SPENT_PER_DEPTH, _SPENT_PER_COLUMN = 40, 0.5, 0.15


@dataclass(frozen=True)
class Crossing:
    tile: Tile
    """For the rows that get the plain sum."""
    balanced: Balanced
    may_compress = True

    @property
    def weights(self) -> Tensor:
        """[depth, columns], to be packed in place of the model's."""
        return T.constant(self.balanced.weights)

    @property
    def plain_panels(self) -> Array:
        return np.asarray(
            cut_into_panels(self.balanced.is_uneven[None, None], self.tile.width).any(-1).ravel()
        )

    def kernel(self, plain: Gemm, reader: Reader) -> CrossedGemm:
        _, factors, surpluses, _, gauge = self.balanced
        is_plain = np.repeat(self.plain_panels, self.tile.width)[: len(factors)]
        columns = cut_into_panels(np.stack([surpluses, factors, is_plain])[None], self.tile.width)
        return plain.recast(
            CrossedGemm,
            columns_slot=reader.slot(weight_buffer(columns)),
            gauge_slot=reader.slot(weight_buffer(gauge)),
        )


def plan_crossing(
    target: Target, choice: Choice, weights: Tensor, rows: Size, tap_depth: Size
) -> Crossing | None:
    """The columns of `weights` are its last axis."""
    if not (target.is_late_zen and weights.is_fixed and weights.dtype == T.F32):
        return None
    columns = dims.typical(weights.shape[-1])
    depth = dims.typical(weights.size) // columns
    cost = _SPENT_PER_ROW + _SPENT_PER_DEPTH * depth + _SPENT_PER_COLUMN * columns
    pays = _SAVED_PER_WEIGHT * depth * columns > cost
    # A tile one vector wide would wait for its loads.
    tiles = [
        t for t in Tile.options(target, Crossed(T.F32))[1:] if choice.vectors in (0, t.vectors)
    ]
    is_whole = tap_depth % (STEP if tap_depth == depth else STRIDE) == 0
    if choice.is_plain or not (pays and tiles and is_whole) or as_quantized(weights):
        return None
    tile = min(tiles, key=lambda tile: tile.cost(columns))
    if are_enough(rows, tile) == 0:
        return None
    balanced = balance_weights(evaluate_fixed(weights).reshape(depth, columns))
    crossing = balanced and Crossing(Tile(target, Product(T.F32), tile.vectors), balanced)
    return crossing if crossing and crossing.plain_panels.mean() <= _MOST_PLAIN_PANELS else None
