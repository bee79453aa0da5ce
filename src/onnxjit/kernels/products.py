"""The number formats of panels: how one step along the depth is stored and multiplied."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import jit as k
from onnxjit.jit import dots
from onnxjit.tensor import BF16, F16, Array

Sums = Sequence[Sequence[k.Variable]]
"""By row, then by vector of columns."""


@dataclass(frozen=True)
class Product:
    """Plain arithmetic, one element of depth at a step."""

    dtype: k.DType
    """Of the rows."""
    most_rows = 12
    """Each takes a general register for its address."""
    spare_registers = 1
    held_columns = 1
    """How many registers each vector of columns takes."""
    is_interleaved = False
    """Whether the rows of a tile take turns in one run of memory, a step at a time."""

    @property
    def total(self) -> k.DType:
        return self.dtype

    @property
    def depth_per_step(self) -> int:
        return 1

    @property
    def row_step(self) -> int:
        """How many elements of a row a step takes."""
        return self.depth_per_step

    def step_bytes(self, width: int) -> int:
        return width * self.depth_per_step * self.dtype.itemsize

    def chains(self, sums: int) -> int:
        """How many sets of this many sums it takes to keep the arithmetic units busy."""
        return 4 if sums <= 2 else 2 if sums <= 4 else 1

    def pack(self, weights: Array, width: int) -> Array:
        """[groups, depth, columns] as [groups, panels, steps, width, depth_per_step]."""
        panels = cut_into_panels(weights, width)
        return panels.reshape(*panels.shape[:2], -1, self.depth_per_step, width).swapaxes(-1, -2)

    def step(self, sums: Sums, rows: Sequence[k.Pointer], panel: k.Pointer) -> None:
        """Add one step's products to the sums. The pointers are already at that step."""
        lanes, word = sums[0][0].lanes, self.dtype if self.depth_per_step == 1 else k.I32
        columns = [panel.view(word)[k.Lanes(n * lanes, lanes)] for n in range(len(sums[0]))]
        for row, totals in zip(rows, sums, strict=True):
            factor = row.view(word)[0].spread(lanes)
            for total, column in zip(totals, columns, strict=True):
                total.value = self.multiply_add(total.value, factor, column)

    def multiply_add(self, total: k.Value, factor: k.Value, column: k.Value) -> k.Value:
        return k.fma(factor, column, total)


@dataclass(frozen=True)
class IntegerDot(Product):
    """Bytes four at a time, or int16 two at a time. Neither can saturate."""

    spare_registers = 2

    @property
    def total(self) -> k.DType:
        return k.I32

    @property
    def depth_per_step(self) -> int:
        return 4 // self.dtype.itemsize

    def multiply_add(self, total: k.Value, factor: k.Value, column: k.Value) -> k.Value:
        dot = dots.dot_bytes if self.dtype.itemsize == 1 else dots.dot_words
        return dot(total, factor, column)


@dataclass(frozen=True)
class BfloatDot(Product):
    @property
    def total(self) -> k.DType:
        return k.F32

    @property
    def depth_per_step(self) -> int:
        return 2

    def multiply_add(self, total: k.Value, factor: k.Value, column: k.Value) -> k.Value:
        return dots.dot_bfloats(total, factor, column)


@dataclass(frozen=True)
class Compression(Product):
    """Float32 arithmetic on weights that are stored in fewer bits, with no loss."""

    most_rows = 2
    most_direct_rows = 2
    """Up to this many rows unpack the weights in registers. More share an unpacked copy."""

    def unpack(
        self, panel: k.Pointer, vectors: int, lanes: int
    ) -> Iterator[tuple[k.Integer, list[k.Value]]]:
        """Each depth within the step, with its vectors of weights before scaling."""
        raise NotImplementedError

    def scales(self, panel: k.Pointer, vectors: int, lanes: int) -> list[k.Value] | None:
        return None

    def step(self, sums: Sums, rows: Sequence[k.Pointer], panel: k.Pointer) -> None:
        vectors, lanes = len(sums[0]), sums[0][0].lanes
        scales = self.scales(panel, vectors, lanes)
        chains = 2 if len(rows) * vectors <= 2 else 1
        sets = (
            [sums]
            if scales is None
            else [
                [[k.Variable(k.zeros_like(s)) for s in scales] for _ in rows] for _ in range(chains)
            ]
        )
        for parts, (depth, columns) in zip(
            itertools.cycle(sets), self.unpack(panel, vectors, lanes), strict=False
        ):
            for row, totals in zip(rows, parts, strict=True):
                factor = row[depth].spread(lanes)
                for total, column in zip(totals, columns, strict=True):
                    total.value = k.fma(factor, column, total.value)
        for parts in sets if scales is not None else ():
            for totals, row_parts in zip(sums, parts, strict=True):
                for total, part, scale in zip(totals, row_parts, scales or (), strict=True):
                    total.value = k.fma(part.value, scale, total.value)


@dataclass(frozen=True)
class ShortFloats(Compression):
    stored: k.DType
    most_rows = Product.most_rows
    most_direct_rows = 48

    def step_bytes(self, width: int) -> int:
        return width * self.stored.itemsize

    def pack(self, weights: Array, width: int) -> Array:
        return cut_into_panels(weights.astype(self.stored, copy=False), width)

    def unpack(
        self, panel: k.Pointer, vectors: int, lanes: int
    ) -> Iterator[tuple[k.Integer, list[k.Value]]]:
        yield 0, _load_floats(panel, self.stored, vectors, lanes)


@dataclass(frozen=True)
class Blocks(Compression):
    """Signed codes of 4 or 8 bits. A step is a block: its scales, any zero points, and codes."""

    bits: int
    depth: int
    scale_dtype: k.DType
    has_zero_points: bool

    @property
    def depth_per_step(self) -> int:
        return self.depth

    def step_bytes(self, width: int) -> int:
        return width * (self._header_bytes + self.depth * self.bits // 8)

    def chains(self, sums: int) -> int:
        return 1  # a step has sums of its own

    def pack_blocks(self, codes: Array, scales: Array, zero_points: Array, width: int) -> Array:
        """`codes` are int8 [depth, columns]; the others have a row for each block."""
        fields: Array = np.ascontiguousarray(codes.T).view(np.uint8)
        if self.bits == 4:
            fields = fields[:, ::2] & 15 | fields[:, 1::2] << 4
        parts = [scales.astype(self.scale_dtype), fields.view(np.int32).T]
        if self.has_zero_points:
            parts.insert(1, zero_points.astype(BF16))
        panels = (cut_into_panels(part[None], width)[0].view(np.uint8) for part in parts)
        return np.concatenate([panel.reshape(len(panel), len(scales), -1) for panel in panels], -1)

    def scales(self, panel: k.Pointer, vectors: int, lanes: int) -> list[k.Value]:
        return _load_floats(panel, self.scale_dtype, vectors, lanes)

    def zeros(self, panel: k.Pointer, vectors: int, lanes: int) -> list[k.Value]:
        start = panel + vectors * lanes * self.scale_dtype.itemsize
        return _load_floats(start, BF16, vectors, lanes) if self.has_zero_points else []

    def codes(self, panel: k.Pointer, width: int) -> k.Pointer:
        return (panel + width * self._header_bytes).view(k.I32)

    def unpack(
        self, panel: k.Pointer, vectors: int, lanes: int
    ) -> Iterator[tuple[k.Integer, list[k.Value]]]:
        width, per_word = vectors * lanes, 32 // self.bits
        zeros, codes = self.zeros(panel, vectors, lanes), self.codes(panel, width)
        for word in k.loop(self.depth // per_word):
            words = [codes[k.Lanes(word * width + n * lanes, lanes)] for n in range(vectors)]
            for position in range(per_word):
                columns = [dots.signed_field(x, position, self.bits) for x in words]
                if zeros:
                    columns = [column - zero for column, zero in zip(columns, zeros, strict=True)]
                yield word * per_word + position, columns

    @property
    def _header_bytes(self) -> int:
        return self.scale_dtype.itemsize + 2 * self.has_zero_points


def product_for(dtype: k.DType) -> Product:
    """The product of two operands of this type; the right side of bytes is always signed."""
    if dtype == BF16:
        return BfloatDot(k.U16)
    return IntegerDot(dtype) if dtype.itemsize < 4 else Product(dtype)


def cut_into_panels(matrices: Array, width: int) -> Array:
    """[groups, depth, columns] as [groups, panels, depth, width], padded with zeros."""
    groups, depth, columns = matrices.shape
    panels = np.zeros((groups, -(-columns // width), depth, width), matrices.dtype)
    for number, start in enumerate(range(0, columns, width)):
        panels[:, number, :, : columns - start] = matrices[:, :, start : start + width]
    return panels


def _load_floats(memory: k.Pointer, dtype: k.DType, vectors: int, lanes: int) -> list[k.Value]:
    places = [k.Lanes(number * lanes, lanes) for number in range(vectors)]
    if dtype == k.F32:
        return [memory.view(k.F32)[place] for place in places]
    halves = [memory.view(k.U16)[place] for place in places]
    return [
        dots.widen_halves(x) if dtype == F16 else (x.to(k.U32) << 16).view(k.F32) for x in halves
    ]
