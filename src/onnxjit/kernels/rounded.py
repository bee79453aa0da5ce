"""Products of block-quantized weights with rows rounded to int8, where a model allows that.

Each block of a row gets a scale of its own, as each block of weights has. So a block's products are
summed as integers, and only its total as a float.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.jit import dots
from onnxjit.jit.elementary import ROUNDER, ROUNDER_BITS
from onnxjit.kernels import expr as E
from onnxjit.kernels.left_rows import ComputedRows
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import Blocks, Sums
from onnxjit.tensor import Array

_LARGEST_CODE = 127
_SCALE, _SUM, _CODES = range(3)
"""The words of a row's block. Its sum is what a zero point multiplies."""
_WORDS_IN_16_BITS = 4
"""AVX2 can sum the products of this many words of weights before it must widen them."""


@dataclass(frozen=True, kw_only=True)
class RoundedRows(ComputedRows):
    block: int

    @property
    def _copied_bytes(self) -> int:
        return 4 * _block_words(self.block) * (dims.typical(self.depth.extent) // self.block)

    def _copy_row(self, row: Point, element: E.Expr, copy: k.Pointer) -> None:
        for number in k.loop(row.job.size(self.depth.extent // self.block)):
            here = row.along(self.depth, k.Lanes(number * self.block, self.block))
            x = here.value(element).spread(self.block)
            # As bits, a NaN is the greatest of all, and so reaches the scale.
            peak = k.reduce_lanes(k.absolute(x).view(k.I32), k.at_least).view(k.F32)
            scale, factor = peak / _LARGEST_CODE, _LARGEST_CODE / k.at_least(peak, 2.0**-120)
            codes = (x * factor + ROUNDER).view(k.I32) - ROUNDER_BITS
            total = k.reduce_lanes(codes, lambda a, b: a + b).to(k.F32)
            words = copy.view(k.F32) + number * _block_words(self.block)
            words[_SCALE], words[_SUM] = scale, total * scale
            (words + _CODES).view(k.I8)[k.Lanes(0, self.block)] = codes.to(k.I8)


@dataclass(frozen=True)
class RoundedBlocks(Blocks):
    """A word holds four neighbouring weights; or in 4 bits, four more in its bytes' high halves."""

    shift: int
    """What was added to the codes, where the CPU wants them without a sign."""
    most_rows = 4
    spare_registers = 4

    @staticmethod
    def replacing(exact: Blocks, target: k.Target) -> RoundedBlocks | None:
        """AVX2 would saturate on weights of 8 bits."""
        is_fast = target.byte_factor is not None or (target.vector_bytes, exact.bits) == (32, 4)
        if not is_fast or exact.depth.bit_count() > 1:
            return None
        keeps_signs = exact.bits == 8 and target.byte_factor == k.I8
        return RoundedBlocks(**vars(exact), shift=0 if keeps_signs else 1 << exact.bits - 1)

    @property
    def row_step(self) -> int:
        return _block_words(self.depth)

    def pack_blocks(self, codes: Array, scales: Array, zero_points: Array, width: int) -> Array:
        in_words = codes.reshape(-1, 8 // self.bits, 4, codes.shape[1]).swapaxes(1, 2)
        shifted = in_words.reshape(codes.shape).view(k.U8) + np.uint8(self.shift)
        return super().pack_blocks(shifted, scales, zero_points + self.shift, width)

    def step(self, sums: Sums, rows: Sequence[k.Pointer], panel: k.Pointer) -> None:
        shape, words = (len(sums[0]), sums[0][0].lanes), self.depth * self.bits // 32
        at_once = words if _has_byte_dots() else min(words, _WORDS_IN_16_BITS)
        for first in k.loop(0, words, at_once):
            counts = self._integer_sums(rows, panel, k.loop(first, first + at_once), *shape)
            scales, zeros = self.scales(panel, *shape), self.zeros(panel, *shape)
            for row, totals, row_counts in zip(rows, sums, counts, strict=True):
                row_sum = k.select(k.as_value(first).eq(0), row[_SUM], 0)
                for n, (total, count) in enumerate(zip(totals, row_counts, strict=True)):
                    excess = row_sum * (zeros[n] if zeros else self.shift)
                    part = k.fma(_widened(count.value).to(k.F32), row[_SCALE], -excess)
                    total.value = k.fma(part, scales[n], total.value)

    def _integer_sums(
        self,
        rows: Sequence[k.Pointer],
        panel: k.Pointer,
        words: Iterator[k.Integer],
        vectors: int,
        lanes: int,
    ) -> Sums:
        """In int32; or on AVX2 each as two of int16."""
        zero = k.literal(0, k.I32, lanes) if _has_byte_dots() else k.literal(0, k.I16, 2 * lanes)
        counts = [[k.Variable(zero) for _ in range(vectors)] for _ in rows]
        codes, halves = self.codes(panel, vectors * lanes), 8 // self.bits
        for word in words:
            stored = [codes[k.Lanes((word * vectors + n) * lanes, lanes)] for n in range(vectors)]
            for half in range(halves):
                columns = [x >> 4 * half & 0x0F0F0F0F for x in stored] if halves > 1 else stored
                for row, row_counts in zip(rows, counts, strict=True):
                    factor = row.view(k.I32)[_CODES + halves * word + half].spread(lanes)
                    for count, column in zip(row_counts, columns, strict=True):
                        count.value = _add_products(count.value, column, factor)
        return counts


def _add_products(count: k.Value, weights: k.Value, factors: k.Value) -> k.Value:
    if _has_byte_dots():
        return dots.dot_bytes(count, weights, factors)
    return count + dots.multiply_byte_pairs(weights, factors)


def _widened(count: k.Value) -> k.Value:
    if count.dtype == k.I32:
        return count
    return dots.add_word_pairs(k.literal(0, k.I32, count.lanes // 2), count)


def _has_byte_dots() -> bool:
    return k.current_target().byte_factor is not None


def _block_words(depth: int) -> int:
    return _CODES + depth // 4
