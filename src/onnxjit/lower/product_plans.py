"""Choosing how a product does its arithmetic: skipping zeros, crossed, or as the plain sum."""

from __future__ import annotations

from dataclasses import dataclass

from onnxjit.dims import Size
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.tile import Tile
from onnxjit.lower.crossing import Crossing, plan_crossing
from onnxjit.lower.reader import Reader
from onnxjit.lower.sparsity import Skipping, plan_skipping
from onnxjit.tensor import Tensor
from onnxjit.tuning.cpu import Choice


@dataclass(frozen=True)
class Plain:
    tile: Tile
    weights: Tensor

    def kernel(self, plain: Gemm, reader: Reader) -> Gemm:
        return plain


def plan_product(
    tile: Tile,
    choice: Choice,
    operands: tuple[Tensor, Tensor],
    rows: Size,
    tap_depth: Size,
    *,
    is_batched: bool,
) -> Skipping | Crossing | Plain:
    """`tile` is the best for the plain sum."""
    target, (left, weights) = tile.target, operands
    plain = Plain(tile, weights)
    if is_batched:
        return plain
    is_dense = choice.is_dense or choice.is_plain or choice.vectors or choice.slab_bytes
    skipping = None if is_dense else plan_skipping(target, left, weights, tap_depth)
    return skipping or plan_crossing(target, choice, weights, rows, tap_depth) or plain
