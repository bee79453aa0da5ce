"""Contractions in narrower numbers: integers where the model is quantized, bfloat16 on request."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.jit import Target
from onnxjit.kernels.byte_pairs import CYCLES_FOR_WORDS, BytePairs
from onnxjit.kernels.products import product_for
from onnxjit.kernels.tile import Tile
from onnxjit.lower.convolutions import takes_depthwise_kernel
from onnxjit.lower.filters import choose_filters
from onnxjit.lower.quantized import as_quantized
from onnxjit.tensor import Array, DType, Tensor
from onnxjit.tensor.contraction import Contraction, Conv, MatMul
from onnxjit.tensor.core import node
from onnxjit.tensor.pointwise import Pointwise
from onnxjit.tensor.traversal import evaluate_fixed

_SHALLOWEST_BFLOATS = 64


def in_integers(target: Target, contraction: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """Multiply the codes exactly, and apply the zero points and scales to the sums."""
    if not _has_weights(contraction, sources):
        return None
    left, right = map(as_quantized, sources[:2])
    if left is None or right is None or left.zero_point.size != 1:
        return None
    *depths, _ = index = dims.counters(sources[1].shape)
    if (left.scale is not None and left.scale.size != 1) or right.varies_with(
        right.scale, index, *depths
    ):
        return None
    weights = right.array(T.center(right.codes, right.zero_point))
    sums = _integer_sums(
        target, contraction, left.viewed(left.codes), T.reshape(left.zero_point, ()), weights
    )
    if sums is None or contraction.dtype == T.I32:
        return sums
    scale = T.constant(1, T.F32) if left.scale is None else T.reshape(left.scale, ())
    if right.scale is not None:
        scale = scale * T.constant(right.array(right.scale)[(0,) * len(depths)].copy())
    return T.cast(sums, T.F32) * scale


def in_bfloats(target: Target, contraction: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    if not isinstance(contraction.op, Contraction) or contraction.dtype != T.F32:
        return None
    x, weights = sources[:2]
    if isinstance(contraction.op, MatMul) and not weights.is_fixed:
        return node(MatMul(may_round=True), sources, contraction.shape, T.F32)
    if not _has_weights(contraction, sources):
        return None
    if dims.typical(dims.product(weights.shape[:-1])) < _SHALLOWEST_BFLOATS or as_quantized(
        weights
    ):
        return None
    if isinstance(contraction.op, Conv):
        tile = Tile.fitting(target, product_for(T.F32), contraction.shape[-1])
        if choose_filters(contraction, tile, rival_speed=2) or contraction.op.groups > 1:
            return None
    short = T.bitcast(node(Pointwise("to_bfloat"), [x], x.shape, T.U16), T.BF16)
    return _contract(
        contraction, short, evaluate_fixed(weights).astype(T.BF16), T.constant(0, T.BF16), T.F32
    )


def _has_weights(contraction: Tensor, sources: Sequence[Tensor]) -> bool:
    if not isinstance(contraction.op, Contraction) or not sources[1].is_fixed:
        return False
    return isinstance(contraction.op, Conv) or sources[1].rank == 2


def _integer_sums(
    target: Target, contraction: Tensor, codes: Tensor, zero: Tensor, weights: Array
) -> Tensor | None:
    """The contraction of `codes - zero` with int32 weights."""
    op, depths = contraction.op, tuple(range(weights.ndim - 1))
    if isinstance(op, Conv) and takes_depthwise_kernel(op, codes, T.constant(weights), target):
        raw = node(op, [codes, T.constant(weights), zero], contraction.shape, T.I32)
        return raw - T.cast(zero, T.I32) * T.constant(weights.sum(depths, T.I32))
    # A column of weights that has a zero point of its own may need a shift to fit in int8.
    shifts = weights.max(depths).clip(min=127) - 127 + weights.min(depths).clip(max=-128) + 128
    fits = np.ptp(weights, depths).max() < 256 and not (isinstance(op, Conv) and shifts.any())
    shifted = weights - shifts

    @cache
    def in_words() -> Tensor | None:
        words = T.cast(T.center(codes, zero), T.I16)
        return _contract(contraction, words, weights.astype(T.I16), T.constant(0, T.I16), T.I32)

    factor = _byte_factor(target, shifted, in_words) if fits else None
    if factor is None:
        return in_words()
    flip = 128 * (codes.dtype != factor)
    factors, fill = (
        T.bitcast(T.bitcast(x, T.U8) ^ flip if flip else x, factor) for x in (codes, zero)
    )
    sums = _contract(contraction, factors, shifted.astype(T.I8), fill, T.I32)
    if sums is None:
        return None
    sums = sums - T.cast(fill, T.I32) * T.constant(shifted.sum(depths, T.I32))
    if shifts.any():
        sums = sums + T.reduce("add", T.center(factors, fill), [-1]) * T.constant(shifts)
    return sums


def _byte_factor(
    target: Target, weights: Array, in_words: Callable[[], Tensor | None]
) -> DType | None:
    """The type of bytes to multiply these weights by, unless int16 is as fast."""
    if target.byte_factor is not None or target.vector_bytes < 32 or weights.shape[-2] % 4:
        return target.byte_factor
    speed = CYCLES_FOR_WORDS / BytePairs.best_for(weights, target).cycles(weights)
    if (rival := in_words()) is not None and isinstance(rival.op, Conv):
        tile = Tile.fitting(target, product_for(T.I16), weights.shape[-1])
        if choose_filters(rival, tile, rival_speed=speed):
            return None
    return T.U8 if speed > 1 else None


def _contract(like: Tensor, x: Tensor, weights: Array, fill: Tensor, dtype: DType) -> Tensor | None:
    """Like `like` on these operands, with the depth padded to whole steps."""
    missing = -weights.shape[-2] % product_for(x.dtype).depth_per_step
    if missing:
        if isinstance(like.op, Conv) and like.op.groups > 1:
            return None
        x = T.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), missing], T.constant(0, x.dtype))
        weights = np.pad(weights, [*[(0, 0)] * (weights.ndim - 2), (0, missing), (0, 0)])
    return node(like.op, [x, T.constant(weights), fill][: len(like.sources)], like.shape, dtype)
