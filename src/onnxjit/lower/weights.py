"""Packing the weights of a product, in the fewest bits that hold them exactly."""

from dataclasses import dataclass, replace

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.jit import Target
from onnxjit.kernels.byte_pairs import BytePairs, Corrected
from onnxjit.kernels.panels import Compressed, Packed, Panels
from onnxjit.kernels.products import Blocks, Product, ShortFloats, product_for
from onnxjit.kernels.rounded import RoundedBlocks
from onnxjit.kernels.tile import Tile
from onnxjit.lower.placement import weight_buffer
from onnxjit.lower.quantized import Quantized, as_quantized
from onnxjit.lower.reader import Reader
from onnxjit.tensor import Array, DType, Tensor
from onnxjit.tensor.contraction import MatMul, RoutedMatMul
from onnxjit.tensor.traversal import evaluate_fixed

_LEAST_WORTH_COMPRESSING = 1 << 16
_LONGEST_BLOCK = 128
_MANY_ROWS = 64


def product_with(target: Target, left: Tensor, right: Tensor) -> Product:
    if (left.dtype, right.dtype) == (T.U8, T.I8) and target.byte_factor is None:
        return BytePairs.best_for(evaluate_fixed(right), target)
    return product_for(left.dtype)


def packed(reader: Reader, tile: Tile, weights: Array, taps: int = 1) -> Panels:
    """`weights` are [groups, depth, columns]."""
    if isinstance(tile.product, BytePairs):
        arrays = tile.product.split(weights, tile.width, taps)
        return Corrected(*(reader.slot(weight_buffer(array)) for array in arrays))
    return Packed(reader.slot(weight_buffer(tile.product.pack(weights, tile.width))))


def matrix_panels(
    reader: Reader, tile: Tile, matrix: Tensor, rows: dims.Size, *, may_compress: bool
) -> Panels:
    is_large = dims.typical(matrix.size) >= _LEAST_WORTH_COMPRESSING
    may_compress &= matrix.dtype == T.F32 and is_large
    if may_compress and (blocks := WeightBlocks.of(matrix, tile.target)):
        return Compressed(blocks.slot(reader, tile.width), blocks.format)
    weights = evaluate_fixed(matrix)
    weights = weights.reshape(-1, *weights.shape[-2:])
    stored = _shortest_float(weights, tile.target) if may_compress and _may_be_few(rows) else T.F32
    if stored == T.F32:
        return packed(reader, tile, weights)
    short = ShortFloats(T.F32, stored)
    return Compressed(reader.slot(weight_buffer(short.pack(weights, tile.width))), short)


def blocks_for_rounding(product: Tensor, target: Target) -> WeightBlocks | None:
    """The weights of a product whose rows should be rounded to bytes."""
    weights = product.sources[1]
    may_round = isinstance(product.op, MatMul | RoutedMatMul) and product.op.may_round
    if not (may_round and weights.is_fixed and weights.size != 0):
        return None
    blocks = WeightBlocks.of(weights, target)
    rounded = blocks and RoundedBlocks.replacing(blocks.format, target)
    return replace(blocks, format=rounded) if blocks and rounded else None


def _may_be_few(rows: dims.Size) -> bool:
    return dims.typical(dims.substitute(rows, dict.fromkeys(dims.symbols_of(rows), 1))) < _MANY_ROWS


def _block_depth(quantized: Quantized, matrix: Tensor) -> int | None:
    """The longest run of the depth that always shares its scale and its zero point."""
    depth, columns = map(dims.typical, matrix.shape[-2:])
    for block in (n for n in range(_LONGEST_BLOCK, 15, -8) if depth % n == 0):
        inside = dims.counter("inside", block)
        index = (
            *dims.counters(matrix.shape[:-2]),
            dims.counter("block", depth // block) * block + inside,
            dims.counter("column", columns),
        )
        if not any(
            quantized.varies_with(p, index, inside) for p in (quantized.scale, quantized.zero_point)
        ):
            return block
    return None


@dataclass(frozen=True)
class WeightBlocks:
    """Matrices of signed codes, with a row of scales and of zero points for each block."""

    codes: Array
    scales: Array
    zero_points: Array
    format: Blocks

    @staticmethod
    def of(matrix: Tensor, target: Target) -> WeightBlocks | None:
        quantized = as_quantized(matrix) if matrix.dtype == T.F32 else None
        if quantized is None or not (block := _block_depth(quantized, matrix)):
            return None
        codes = quantized.array(quantized.codes)
        least, most = int(codes.min()), int(codes.max())
        bits = 4 if most - least < 16 else 8
        middle = least + 8 if bits == 4 else 128 * (codes.dtype == T.U8)
        signed = codes.view(np.uint8) - np.uint8(middle % 256)
        scale = T.constant(1, T.F32) if quantized.scale is None else quantized.scale
        shape = (*codes.shape[:-2], codes.shape[-2] // block, codes.shape[-1])

        def of_each_block(part: Tensor) -> Array:
            def first_of_block(index: dims.Index) -> dims.Index:
                return quantized.read(part, (*index[:-2], index[-2] * block, index[-1]))

            return evaluate_fixed(T.remap(part, shape, first_of_block))

        scales, zero_points = of_each_block(scale), of_each_block(quantized.zero_point)
        zero_points = zero_points.astype(T.I32) - middle
        stored = _shortest_float(scales, target)
        blocks = Blocks(T.F32, bits, block, stored, bool(zero_points.any()))
        return WeightBlocks(signed.view(np.int8), scales, zero_points, blocks)

    def slot(self, reader: Reader, width: int) -> int:
        matrices = [
            self.format.pack_blocks(self.codes[n], self.scales[n], self.zero_points[n], width)
            for n in np.ndindex(self.codes.shape[:-2])
        ]
        return reader.slot(weight_buffer(np.stack(matrices)))


def _shortest_float(array: Array, target: Target) -> DType:
    for dtype in (T.BF16, T.F16) if target.widens_halves else (T.BF16,):
        with np.errstate(over="ignore"):
            parts = array[..., :1, :], array  # the first row settles it for most
            if all(np.array_equal(part.astype(dtype).astype(T.F32), part) for part in parts):
                return dtype
    return T.F32
