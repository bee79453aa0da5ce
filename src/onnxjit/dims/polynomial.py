"""`Dim`: an integer polynomial, interned so that equal polynomials are one object."""

import functools
import itertools
import operator
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import ClassVar, Self
from weakref import WeakValueDictionary

from onnxjit import limits

type Monomial = tuple[Atom, ...]
type Terms = Mapping[Monomial, int]

_serials = itertools.count()
remembered = functools.lru_cache(maxsize=1 << 13)
"""For functions of sizes: each layer of a model asks what the one before it asked."""


class Dim:
    """A size that is known only at run time. Arithmetic gives a plain `int` when it can.

    `==` says whether two sizes are the same polynomial: false means "not proven equal".
    """

    terms: Terms
    symbols: frozenset[Symbol]
    low: int
    high: int
    typical: int
    """The value at plausible input sizes, for cost estimates."""
    known_nonnegative: bool | None = None

    def __add__(self, other: Size) -> Size:
        return _combine(self, other, 1) if _is_size(other) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return _combine(self, other, -1) if _is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return _combine(other, self, -1) if _is_size(other) else NotImplemented

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if _is_size(other) else NotImplemented

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    # Written out, so that an index that is split and joined again cancels to what it was.
    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time")

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom in monomial}


type Size = int | Dim


class Sum(Dim):
    """Any polynomial but a constant or a lone atom."""

    _interned: ClassVar[WeakValueDictionary[Hashable, Sum]] = WeakValueDictionary()

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.low = self.high = self.typical = 0
        for monomial, factor in terms.items():
            low = high = guess = factor
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high, guess = min(corners), max(corners), guess * atom.typical
            self.low += low
            self.high += high
            self.typical += guess

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:  # type: ignore[override]
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda term: monomial_order(term[0]), reverse=True)
        texts = (
            "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))
            for monomial, factor in ordered
        )
        return " + ".join(texts).replace("+ -1*", "- ").replace("+ -", "- ")


class Atom(Dim):
    """What polynomials are made of: a symbol, or a function of other sizes."""

    _interned: ClassVar[WeakValueDictionary[Hashable, Atom]] = WeakValueDictionary()
    serial: int
    """Greater than that of every atom it is made from."""

    def __new__(cls, *parts: Hashable) -> Self:
        key = (cls, *parts)
        atom = Atom._interned.get(key)
        if atom is None:
            atom = super().__new__(cls)
            atom.serial = next(_serials)
            atom.terms = {(atom,): 1}
            atom._define(*parts)
            Atom._interned[key] = atom
        assert isinstance(atom, cls)
        return atom

    def _define(self, *parts: Hashable) -> None:
        raise NotImplementedError


class Symbol(Atom):
    """A named integer from `least` to `most`. Make one with `symbol` or `counter`."""

    name: str
    least: int
    most: Size

    def _define(self, name: str, least: int, most: Size, guess: int) -> None:  # type: ignore[override]
        self.name, self.least, self.most = name, least, most
        self.symbols = frozenset([self])
        self.low, self.high = least, max(least, bounds(most)[1])
        self.typical = max(least, min(guess, typical(most)))

    @property
    def entry(self) -> Size:
        """A loop counter as an entry of an index, which spells the only position as 0."""
        return 0 if self.most == 0 else self

    @property
    def extent(self) -> Size:
        """How many values a loop counter takes."""
        return self.most + 1

    def __repr__(self) -> str:
        return self.name


LARGEST_SIZE = 2**48


def symbol(name: str, least: int = 0, most: Size = LARGEST_SIZE, guess: int = 128) -> Symbol:
    return Symbol(name, least, most, guess)


@remembered
def counter(name: str, extent: Size) -> Symbol:
    """The variable of a loop over `range(extent)`."""
    return Symbol(name, 0, extent - 1, LARGEST_SIZE)


def bounds(size: Size) -> tuple[int, int]:
    return (size.low, size.high) if isinstance(size, Dim) else (size, size)


def typical(size: Size) -> int:
    return size.typical if isinstance(size, Dim) else size


def symbols_of(*sizes: Size) -> frozenset[Symbol]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Dim)))


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): operator.index(size)}


def from_terms(terms: Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not terms:
        return 0
    if len(terms) == 1:
        [(monomial, factor)] = terms.items()
        if not monomial:
            return factor
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    key = frozenset(terms.items())
    known = Sum._interned.get(key)
    if known is None:
        known = Sum._interned[key] = Sum(terms)
    return known


def total(sizes: Iterable[Size]) -> Size:
    """As `sum`, without building each partial sum."""
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, factor in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


def monomial_order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


@remembered
def split_linear(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`factor` and `rest` such that `size == factor * atom + rest`."""
    factor, rest = {}, {}
    for monomial, coefficient in terms_of(size).items():
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return from_terms(factor), from_terms(rest)


def _merge(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    return tuple(sorted(left + right, key=operator.attrgetter("serial")))


def _is_size(value: object) -> bool:
    return isinstance(value, (int, Dim, Integral))


@remembered
def _multiply(left: Dim, right: Size) -> Size:
    limits.TERMS.check(len(left.terms) * len(terms_of(right)))
    product: dict[Monomial, int] = {}
    for second, second_factor in terms_of(right).items():
        for first, first_factor in left.terms.items():
            monomial = _merge(first, second)
            product[monomial] = product.get(monomial, 0) + first_factor * second_factor
    return from_terms(product)


@remembered
def _combine(left: Size, right: Size, sign: int) -> Size:
    terms = dict(terms_of(left))
    for monomial, factor in terms_of(right).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return from_terms(terms)


def _floordiv(dividend: Size, divisor: Size) -> Size:
    from onnxjit.dims.functions import floordiv  # which is built on this module

    return floordiv(dividend, divisor)
