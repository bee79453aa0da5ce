"""Turning tensors into the sizes and settings that shape other tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims, limits
from onnxjit.dims import Dim, Size, Symbol
from onnxjit.dims.functions import Function
from onnxjit.tensor.core import (
    Effect,
    Evaluation,
    Parameter,
    Tensor,
    from_sizes,
    known_sizes,
    may_hold_sizes,
    node,
)
from onnxjit.tensor.dtypes import BOOL, I64, Array
from onnxjit.tensor.movement import reshape
from onnxjit.tensor.pointwise import cast
from onnxjit.tensor.scope import current_scope, fresh_symbol, require_within
from onnxjit.tensor.traversal import evaluate_fixed, walk

_FAR = 2**61
"""Measured values are clamped to this, so that adding sizes to them cannot overflow."""
_DEEPEST_ARITHMETIC = 50
_MOST_FUNCTIONS = 24


@dataclass(frozen=True, eq=False)
class Measure(Effect):
    """Gives the elements of an int64 vector to symbols, clamped to the symbols' ranges."""

    defines: tuple[Symbol, ...]

    def evaluate(self, at: Evaluation, /, source: Array) -> Array:
        for symbol, value in zip(self.defines, source.tolist(), strict=True):
            at.values[symbol] = max(symbol.least, min(value, at.size(symbol.most)))
        return source


class NotStatic(Exception):
    """Tracing needs what only a run can tell. The model is then compiled for each answer."""

    def __init__(self, what: str, values: frozenset[str], sizes: frozenset[Symbol]) -> None:
        super().__init__(f"{current_scope().origin}: {what} must be known before the model runs")
        self.values = values
        """The names of the parameters whose values would settle it."""
        self.sizes = sizes
        """The symbols whose values would settle it."""

    def blame(self, tensors: Sequence[Tensor]) -> None:
        """Add the parameters and symbols on which these tensors depend."""
        ancestors = walk(tensors)
        self.values |= {t.op.name for t in ancestors if isinstance(t.op, Parameter)}
        self.sizes |= dims.symbols_of(*(n for t in ancestors for n in (*t.shape, *t.op.sizes())))


def static_value(x: Tensor, what: str) -> Array:
    """The value of an input that decides ranks or code, such as a list of axes."""
    if x.is_fixed:
        return evaluate_fixed(x)
    obstacle = NotStatic(what, frozenset(), frozenset())
    obstacle.blame([x])
    raise obstacle


def static_size(size: Size, what: str) -> int:
    if isinstance(size, int):
        return size
    raise NotStatic(what, frozenset(), size.symbols)


def sizes_of(x: Tensor, what: str) -> list[Size]:
    """The elements of a short integer tensor. Those that are data become new symbols."""
    require_within(limits.SIZES, static_size(x.size, f"the length of {what}"))
    return list(_sizes(x, _DEEPEST_ARITHMETIC).flat)


def measure(x: Tensor, most: Size) -> Symbol:
    """The value of a one-element count that is known to lie between 0 and `most`."""
    interned = current_scope().interned
    if (Measure, x, most) not in interned:
        op = Measure((fresh_symbol(0, most),))
        interned[Measure, x, most] = node(op, [reshape(cast(x, I64), [1])], [1], I64)
    return interned[Measure, x, most].op.defines[0]


def untangled(length: Size) -> Size:
    """A new symbol for a length whose formula is long, since each layer may well double it."""
    functions, waiting = 0, [length]
    while waiting and functions <= _MOST_FUNCTIONS:
        size = waiting.pop()
        for atom in size.atoms if isinstance(size, Dim) else ():
            if isinstance(atom, Function):
                functions += 1
                waiting += atom.arguments
    if functions <= _MOST_FUNCTIONS:
        return length
    return measure(from_sizes(length), dims.LARGEST_SIZE)


def _sizes(x: Tensor, depth: int) -> Array:
    known = known_sizes(x)
    if known is not None:
        return known
    if x.is_fixed:
        return evaluate_fixed(x).astype(I64).astype(object)
    interned = current_scope().interned
    if (Measure, x) not in interned:
        sizes = _through_arithmetic(x, depth) if depth else None
        interned[Measure, x] = from_sizes(_measure_all(x) if sizes is None else sizes)
    measured = interned[Measure, x]
    known = known_sizes(measured)
    return evaluate_fixed(measured).astype(object) if known is None else known


def _through_arithmetic(x: Tensor, depth: int) -> Array | None:
    """Measure the sources instead, which keeps whatever part of the result is static."""
    small = all(may_hold_sizes(t.shape, t.dtype) for t in (x, *x.sources))
    if not (small and x.sources and x.op.foldable and dims.is_static(x.op.sizes())):
        return None
    sources = [_sizes(source, depth - 1) for source in x.sources]
    return x.op.evaluate_sizes(Evaluation(x.shape, x.dtype), *sources)


def _measure_all(x: Tensor) -> Array:
    least, most = (0, 1) if x.dtype == BOOL else (-_FAR, _FAR)
    symbols = tuple(fresh_symbol(least, most) for _ in range(dims.typical(x.size)))
    node(Measure(symbols), [reshape(cast(x, I64), [x.size])], [x.size], I64)
    return np.array(symbols, object).reshape(x.shape)  # type: ignore[arg-type]
