"""What a quantized network does to one tensor of bytes, to make another, is a table of 256.

Dequantizing, an activation and quantizing again become one look-up, and a Concat or Pad between
them moves bytes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.tensor import Array, Block, Tensor
from onnxjit.tensor.core import node
from onnxjit.tensor.movement import Movement
from onnxjit.tensor.pointwise import Pointwise, is_call, look_up
from onnxjit.tensor.traversal import evaluate_fixed, readers_in

_BYTES = T.U8, T.I8
_EVERY_BYTE = np.arange(256, dtype=np.uint8)
_LONGEST_WAY = 24
_MOST_STEPS = 256


class _Coded(NamedTuple):
    """A tensor of which each element depends on one byte."""

    tables: Tensor
    """Its values: a row for each tensor of bytes that it is put together from."""
    assemble: Callable[[Array], Tensor]
    """What it would be with other tables."""
    steps: int = 1


class Tabulator:
    """A rule. It must see every tensor of the block that is not fixed."""

    def __init__(self, block: Block) -> None:
        self._coded: dict[Tensor, _Coded] = {}
        self._readers = readers_in(block)

    def __call__(self, tensor: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        if not (
            isinstance(tensor.op, Pointwise | Movement) and all(map(self._fits, tensor.sources))
        ):
            return None
        parts = list(map(self._coding, tensor.sources, sources, strict=True))
        coded = (_moved if isinstance(tensor.op, Movement) else _computed)(tensor, parts)
        if coded is None or coded.steps > _MOST_STEPS:
            return None
        if tensor.dtype not in _BYTES or (_recodes(tensor) and self._is_only_recoded(tensor)):
            self._coded[tensor] = coded
        return coded.assemble(evaluate_fixed(coded.tables)) if _recodes(tensor) else None

    def _fits(self, source: Tensor) -> bool:
        if source.is_fixed:
            return source.size == 1 and source.dtype != T.OBJECT
        return source.dtype in _BYTES or source in self._coded

    def _coding(self, old: Tensor, new: Tensor) -> _Coded:
        if old.is_fixed:
            return _number(old)
        if old not in self._coded:
            self._coded[old] = _Coded(
                T.constant(_EVERY_BYTE.view(old.dtype)[None]), partial(_through_table, new)
            )
        return self._coded[old]

    def _is_only_recoded(self, codes: Tensor) -> bool:
        """If not, they will lie in memory, and later tables had better start from them."""
        for _ in range(_LONGEST_WAY):
            if len(readers := set(self._readers[codes])) != 1:
                return False
            [codes] = readers
            if _recodes(codes):
                return True
        return False


def _recodes(x: Tensor) -> bool:
    """Whether it quantizes, or changes codes to or from signed ones."""
    return x.dtype in _BYTES and any(is_call(x, name) for name in ("to_byte", "xor", "bitcast"))


def _number(x: Tensor) -> _Coded:
    tables = T.expand(T.reshape(x, (1, 1)), (1, len(_EVERY_BYTE)))
    return _Coded(tables, lambda tables: T.reshape(T.constant(tables[0, 0]), x.shape))


def _through_table(codes: Tensor, tables: Array) -> Tensor:
    flip, *others = np.unique(tables[0].view(np.uint8) ^ _EVERY_BYTE)
    if others:
        return look_up(tables[0], codes)
    return T.bitcast(T.bitcast(codes, T.U8) ^ int(flip) if flip else codes, tables.dtype)


def _computed(result: Tensor, operands: Sequence[_Coded]) -> _Coded | None:
    varying = [
        (x, coded) for x, coded in zip(result.sources, operands, strict=True) if not x.is_fixed
    ]
    first = varying[0][1]
    if any(coded.assemble is not first.assemble or x.shape != result.shape for x, coded in varying):
        return None
    tables = node(result.op, [x.tables for x in operands], first.tables.shape, result.dtype)
    return first._replace(tables=tables, steps=max(x.steps for x in operands) + 1)


def _moved(result: Tensor, pieces: Sequence[_Coded]) -> _Coded:
    ends = np.cumsum([dims.typical(piece.tables.shape[0]) for piece in pieces])

    def assemble(tables: Array) -> Tensor:
        shares = zip(pieces, np.split(tables, ends[:-1]), strict=True)
        sources = [piece.assemble(share) for piece, share in shares]
        return node(result.op, sources, result.shape, tables.dtype)

    tables = T.concat([piece.tables for piece in pieces], 0)
    return _Coded(tables, assemble, 1 + sum(piece.steps for piece in pieces))
