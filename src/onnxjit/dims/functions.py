"""The non-polynomial functions of sizes, and the proofs that simplify them away."""

import math
from collections.abc import Callable
from typing import overload

from onnxjit.dims.polynomial import (
    Atom,
    Dim,
    Monomial,
    Size,
    Symbol,
    bounds,
    from_terms,
    monomial_order,
    remembered,
    split_linear,
    symbols_of,
    terms_of,
    typical,
)

_PROOF_DEPTH = 10
_DEEPEST_SPELLED = 12
"""Arguments share their parts, so the text of a deep function would be exponentially long."""


class Function(Atom):
    """A function of other sizes that could not be simplified."""

    arguments: tuple[Size, ...]
    depth: int

    def _define(self, *arguments: Size) -> None:  # type: ignore[override]
        self.arguments = arguments
        inner = (atom for size in arguments if isinstance(size, Dim) for atom in size.atoms)
        self.depth = 1 + max((a.depth for a in inner if isinstance(a, Function)), default=0)
        self.symbols = symbols_of(*arguments)
        self.typical = typical(self.apply(*map(typical, arguments)))
        self.low, self.high = self._bounds(*map(bounds, arguments))

    def _bounds(self, *intervals: tuple[int, int]) -> tuple[int, int]:
        """Right for a function that never falls as an argument grows."""
        lows, highs = zip(*intervals, strict=True)
        return typical(self.apply(*lows)), typical(self.apply(*highs))

    def apply(self, *arguments: Size) -> Size:
        """The same function of other arguments."""
        return _BUILDERS[type(self)](*arguments)

    def __repr__(self) -> str:
        listed = ", ".join(map(str, self.arguments)) if self.depth <= _DEEPEST_SPELLED else "..."
        return f"{type(self).__name__.lower()}({listed})"


class Quotient(Function):
    """Division rounded down, by a size that counts as 1 when it is not positive."""

    def _bounds(self, *intervals: tuple[int, int]) -> tuple[int, int]:
        corners = [top // max(bottom, 1) for top in intervals[0] for bottom in intervals[1]]
        return min(corners), max(corners)


class Min(Function):
    pass


class Max(Function):
    pass


class Step(Function):
    """1 if the argument is at least 0, and otherwise 0."""


def floordiv(dividend: Size, divisor: Size) -> Size:
    """A symbolic divisor must be positive whenever the result is used."""
    if not isinstance(divisor, Dim):
        if divisor < 0:
            return floordiv(-dividend, -divisor)
        if divisor <= 1:
            return dividend
        if not isinstance(dividend, Dim):
            return dividend // divisor
    whole, rest = _long_division(dividend, divisor)
    if rest == 0 or _is_below(rest, divisor):
        return whole
    if isinstance(divisor, Dim):
        return Quotient(dividend, divisor)
    return whole + _divide_by_constant(rest, divisor)


def ceildiv(dividend: Size, divisor: Size) -> Size:
    return floordiv(dividend + divisor - 1, divisor)


@overload
def round_up(size: int, multiple: int) -> int: ...
@overload
def round_up(size: Size, multiple: Size) -> Size: ...
def round_up(size: Size, multiple: Size) -> Size:
    return ceildiv(size, multiple) * multiple


def minimum(left: Size, right: Size) -> Size:
    if is_nonnegative(right - left):
        return left
    return right if is_nonnegative(left - right) else Min(*sorted((left, right), key=_age))


def maximum(left: Size, right: Size) -> Size:
    if is_nonnegative(left - right):
        return left
    return right if is_nonnegative(right - left) else Max(*sorted((left, right), key=_age))


def clamp(size: Size, least: Size, most: Size) -> Size:
    return minimum(maximum(size, least), most)


def at_most(left: Size, right: Size) -> Size:
    """A condition: 1 or 0. Multiply conditions for "and"; subtract one from 1 for "not"."""
    if is_nonnegative(right - left):
        return 1
    return 0 if is_nonnegative(left - right - 1) else Step(right - left)


@remembered
def equal(left: Size, right: Size) -> Size:
    return 1 if left == right else at_most(left, right) * at_most(right, left)


def either(*conditions: Size) -> Size:
    return at_most(1, sum(conditions))


def choose(condition: Size, if_true: Size, if_false: Size) -> Size:
    return condition * if_true + (1 - condition) * if_false


def is_nonnegative(size: Size, depth: int = _PROOF_DEPTH) -> bool:
    """True only if it is proven for all values of the symbols."""
    if not isinstance(size, Dim):
        return size >= 0
    if size.low >= 0:
        return True
    if size.typical < 0 or depth == 0:
        return False
    if size.known_nonnegative is None:
        size.known_nonnegative = _eliminate_newest(size, lambda s: is_nonnegative(s, depth - 1))
    return size.known_nonnegative


def _eliminate_newest(size: Dim, holds: Callable[[Size], bool]) -> bool:
    """Prove `size >= 0` by giving its outermost atom the least favourable value."""
    atom = max(size.atoms, key=lambda atom: atom.serial)
    factor, rest = split_linear(size, atom)
    if isinstance(factor, Dim) and atom in factor.atoms:
        return False
    rising = holds(factor)
    if not rising and not holds(-factor):
        return False
    match atom:
        case Symbol():
            return holds(factor * (atom.least if rising else atom.most) + rest)
        case Min() | Max():
            needs = all if rising == isinstance(atom, Min) else any
            return needs(holds(factor * argument + rest) for argument in atom.arguments)
        case Quotient(arguments=(dividend, divisor)):
            # Multiplied through by the divisor; an integer above -1 is at least 0.
            worst = dividend - divisor + 1 if rising else dividend
            return holds(factor * worst + divisor * rest + divisor - 1)
    return holds(factor * (atom.low if rising else atom.high) + rest)


def _is_below(size: Size, limit: Size) -> bool:
    return is_nonnegative(size) and is_nonnegative(limit - 1 - size)


@remembered
def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` such that `dividend == whole * divisor + rest`."""
    if not isinstance(divisor, Dim):
        terms = terms_of(dividend).items()
        whole = from_terms({m: c // divisor for m, c in terms if c % divisor == 0 or not m})
        return whole, dividend - whole * divisor
    leader = max(divisor.terms, key=monomial_order)
    whole, rest = 0, dividend
    while (step := _divisible_term(rest, leader, divisor.terms[leader])) is not None:
        whole, rest = whole + step, rest - step * divisor
    return whole, rest


def _divisible_term(size: Size, by: Monomial, by_factor: int) -> Size | None:
    """The greatest term of `size` that the given term divides, divided by it."""
    terms = terms_of(size)
    for monomial in sorted(terms, key=monomial_order, reverse=True):
        divides = all(monomial.count(atom) >= by.count(atom) for atom in by)
        if divides and terms[monomial] % by_factor == 0:
            left = list(monomial)
            for atom in by:
                left.remove(atom)
            return from_terms({tuple(left): terms[monomial] // by_factor})
    return None


@remembered
def _divide_by_constant(dividend: Size, divisor: int) -> Size:
    terms = terms_of(dividend)
    for common in sorted({math.gcd(c, divisor) for c in terms.values()} - {1}, reverse=True):
        coarse, fine = _long_division(dividend, common)
        if common < divisor and _is_below(fine, common):
            return floordiv(coarse, divisor // common)
    offset = terms.get((), 0)
    inner = dividend - offset
    if isinstance(inner, Quotient) and isinstance(first := inner.arguments[1], int):
        return floordiv(inner.arguments[0] + offset * first, first * divisor)
    return Quotient(dividend, divisor)


def _age(size: Size) -> list[tuple[tuple[int, list[int]], int]]:
    return sorted((monomial_order(monomial), c) for monomial, c in terms_of(size).items())


_BUILDERS: dict[type[Function], Callable[..., Size]] = {
    Quotient: floordiv,
    Min: minimum,
    Max: maximum,
    Step: lambda size: at_most(0, size),
}
