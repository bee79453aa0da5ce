"""Exact products of bytes without VNNI, where the only byte multiplication saturates at 16 bits.

With inputs up to 255, a 16-bit sum is safe while the weights in it that share a sign come to at
most 128. Nearly all do. The others are cut down at compile time, and what was cut off is added to
the finished sums from a short list.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnxjit import jit as k
from onnxjit.jit import dots
from onnxjit.kernels.panels import Packed
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import IntegerDot, Sums
from onnxjit.kernels.tile import Operands, Tile
from onnxjit.tensor import Array

_SAFE_WEIGHT = 128
_SAMPLED_COLUMNS = 64
_HEADER = 3
"""A correction is its tap, its place along the row and its first column; then a vector's step."""

CYCLES_FOR_WORDS = 1.35
"""What `BytePairs.cycles` must beat: multiplying as int16, which also takes twice the memory."""


@dataclass(frozen=True)
class BytePairs(IntegerDot):
    words: int
    """How many words of four bytes a step sums in 16 bits, before it widens them."""
    lanes: int

    @staticmethod
    def best_for(weights: Array, target: k.Target) -> BytePairs:
        """`weights` end with the depth and the columns."""
        fitting = (words for words in (1, 2) if weights.shape[-2] % (4 * words) == 0)
        options = [BytePairs(k.U8, words, target.lanes) for words in fitting]
        return min(options, key=lambda product: product.cycles(weights))

    @property
    def spare_registers(self) -> int:  # type: ignore[override]
        return self.words + 2

    @property
    def held_columns(self) -> int:  # type: ignore[override]
        return self.words

    @property
    def depth_per_step(self) -> int:
        return 4 * self.words

    def cycles(self, weights: Array) -> float:
        """For one row, a vector of columns and four elements of depth."""
        sample = weights[..., :_SAMPLED_COLUMNS].reshape(
            1, -1, min(weights.shape[-1], _SAMPLED_COLUMNS)
        )
        is_unsafe = _loads(self.pack(sample, self.lanes)) > _SAFE_WEIGHT
        return (1.04, 0.8)[self.words - 1] + 2.2 / self.words * float(
            is_unsafe.any((-1, -2, -3, -4)).mean()
        )

    def pack(self, weights: Array, width: int) -> Array:
        """[groups, depth, columns] as [groups, panels, steps, words, width, 2, 2]."""
        panels = IntegerDot(k.U8).pack(weights, width)
        return panels.reshape(*panels.shape[:2], -1, self.words, width, 2, 2)

    def step(self, sums: Sums, rows: Sequence[k.Pointer], panel: k.Pointer) -> None:
        vectors = len(sums[0])
        columns = [
            panel.view(k.I32)[k.Lanes(n * self.lanes, self.lanes)]
            for n in range(self.words * vectors)
        ]
        for row, totals in zip(rows, sums, strict=True):
            factors = [row.view(k.I32)[word].spread(self.lanes) for word in range(self.words)]
            for vector, total in enumerate(totals):
                first, *others = map(
                    dots.multiply_byte_pairs, factors, columns[vector::vectors], strict=True
                )
                total.value = dots.add_word_pairs(total.value, sum(others, first))

    def split(self, weights: Array, width: int, taps: int) -> tuple[Array, Array, Array]:
        """Safe panels; the corrections; and where each panel's start, with the end of the last."""
        panels = np.array(self.pack(weights, width))
        steps, vectors = panels.shape[2] // taps, width // self.lanes
        by_vector = panels.reshape(-1, taps, steps, self.words, vectors, self.lanes, 2, 2).swapaxes(
            3, 4
        )
        unsafe = np.argwhere((_loads(by_vector) > _SAFE_WEIGHT).any((-1, -2, -3, -4)))
        parts = _safe_parts(by_vector[*unsafe.T])
        by_vector[*unsafe.T] = next(parts)
        rows = [np.empty((0, 1 + _HEADER + self.words * self.lanes), np.int32)]
        for part in parts:
            words = part.astype(np.int8).reshape(len(part), -1).view(np.int32)
            rows.append(
                np.c_[unsafe * (1, 1, self.depth_per_step, self.lanes), words][words.any(1)]
            )
        table = np.concatenate(rows).astype(np.int32)
        table = table[np.argsort(table[:, 0], kind="stable")]
        starts = np.searchsorted(table[:, 0], np.arange(len(by_vector) + 1))
        return panels, np.ascontiguousarray(table[:, 1:]), starts.astype(np.int64)


@dataclass(frozen=True)
class Corrected(Packed):
    corrections_slot: int
    starts_slot: int

    def complete(self, point: Point, tile: Tile, operands: Operands, panel: k.Integer) -> None:
        starts = point.job.buffer(self.starts_slot, k.I64) + panel
        k.call(
            _corrector(tile), operands.height, operands.rows, operands.tap_stride, operands.sums,
            point.job.buffer(self.corrections_slot, k.I32), starts[0], starts[1],
        )  # fmt: skip


@cache
def _corrector(tile: Tile) -> k.Routine:
    size = _HEADER + tile.product.step_bytes(tile.lanes) // 4

    def body(
        height: k.Value,
        rows: k.Pointer,
        tap_stride: k.Value,
        sums: k.Pointer,
        table: k.Pointer,
        first: k.Value,
        end: k.Value,
    ) -> None:
        for number in k.loop(first, end):
            entry = table + number * size
            tap, depth, column = (entry[n].to(k.I64) for n in range(_HEADER))
            for row in k.loop(height):
                place = k.Lanes(row * tile.width + column, tile.lanes)
                total = k.Variable(sums[place])
                start = rows.pointer_at(tap * tap_stride + row, k.U8) + depth
                tile.product.step([[total]], [start], entry + _HEADER)
                sums[place] = total.value

    words = k.PointerTo(k.I32)
    return k.define("correct", tile.target, [k.I64, words, k.I64, words, words, k.I64, k.I64], body)


def _loads(steps: Array) -> Array:
    """For each 16-bit sum of [..., words, columns, 2, 2], the larger total of one sign."""
    up, down = (
        side[..., :1] + side[..., 1:]
        for side in (np.maximum(steps, 0, dtype=np.int16), np.minimum(steps, 0, dtype=np.int16))
    )
    return np.asarray(
        np.maximum(up.sum(-4, np.int16, keepdims=True), -down.sum(-4, np.int16, keepdims=True))
    )


def _safe_parts(steps: Array) -> Iterator[Array]:
    """Weights that cannot saturate, and that add up to these."""
    rest = steps.astype(np.int16)
    while True:
        part = np.sign(rest) * (abs(rest) * _SAFE_WEIGHT // np.maximum(_loads(rest), _SAFE_WEIGHT))
        yield part
        rest = rest - part
        if not rest.any():
            return
