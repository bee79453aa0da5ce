"""Shapes and indices whose entries are sizes."""

import math
from collections.abc import Iterable, Mapping, Sequence

from onnxjit.dims.functions import Function, floordiv
from onnxjit.dims.polynomial import (
    Atom,
    Dim,
    Size,
    Symbol,
    counter,
    split_linear,
    symbol,
    symbols_of,
    total,
)

type Shape = tuple[Size, ...]
type Index = tuple[Size, ...]


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def is_static(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in sizes)


def counters(shape: Sequence[Size], prefix: str = "i") -> Index:
    """The index of a loop nest over `shape`; an axis of size 1 needs no loop."""
    return tuple(0 if n == 1 else counter(f"{prefix}{axis}", n) for axis, n in enumerate(shape))


def flatten_index(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of `index`."""
    position: Size = 0
    for entry, size in zip(index, shape, strict=True):
        position = position * size + entry
    return position


def unflatten_index(position: Size, shape: Sequence[Size]) -> Index:
    """The index at a row-major position."""
    first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    index: list[Size] = [0] * len(shape)
    for axis in reversed(range(first, len(shape))):
        outer = 0 if axis == first else floordiv(position, shape[axis])
        index[axis], position = position - outer * shape[axis], outer
    return tuple(index)


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, all at once, and simplify."""
    replaced: dict[Atom, Size] = dict(values.items())

    def of_atom(atom: Atom) -> Size:
        if atom not in replaced:
            changes = isinstance(atom, Function) and not atom.symbols.isdisjoint(values)
            replaced[atom] = atom.apply(*map(of_size, atom.arguments)) if changes else atom  # type: ignore[attr-defined]
        return replaced[atom]

    def of_size(size: Size) -> Size:
        if not isinstance(size, Dim) or size.symbols.isdisjoint(values):
            return size
        return total(c * product(map(of_atom, monomial)) for monomial, c in size.terms.items())

    return of_size(size)


def stride_along(size: Size, variable: Symbol) -> Size | None:
    """How much `size` grows with each step of `variable`, or None if that varies."""
    if variable not in symbols_of(size):
        return 0
    stride, rest = split_linear(size, variable)
    return None if variable in symbols_of(stride, rest) else stride


def lane_stride(offset: Size, loop: Symbol, width: int) -> Size | None:
    """The distance between neighbouring lanes of a vector that starts at a multiple of `width`."""
    stride = stride_along(offset, loop)
    if stride is not None:
        return stride
    block, lane = symbol("#block"), counter("#lane", width)
    stride = stride_along(substitute(offset, {loop: block * width + lane}), lane)
    return stride if isinstance(stride, int) else None
