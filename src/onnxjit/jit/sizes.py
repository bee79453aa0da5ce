"""Computing symbolic sizes in generated code."""

from collections.abc import Callable, Iterable

from onnxjit import dims
from onnxjit.dims import Dim, Size, Symbol
from onnxjit.dims.functions import Function, Max, Min, Quotient
from onnxjit.dims.polynomial import from_terms, monomial_order
from onnxjit.jit.arithmetic import larger, quotient, smaller
from onnxjit.jit.values import I64, Integer, Value, as_value


class SizeEvaluator:
    """Emits the arithmetic of sizes, each part once. A symbol's value may be a vector."""

    def __init__(self, value_of: Callable[[Symbol], Integer]) -> None:
        self._value_of = value_of
        self._known: dict[Dim, Integer] = {}
        self._hoisted: dict[Dim, Dim] = {}
        """For a sum, some of its terms, which may be known."""

    def __call__(self, size: Size) -> Integer:
        if not isinstance(size, Dim):
            return size
        if self._has(size):
            return self._known[size]
        pending = [size]  # sizes nest as deeply as models do, which is too deep to recurse
        while pending:
            if missing := [part for part in _parts(pending[-1]) if not self._has(part)]:
                pending += reversed(missing)
            elif not self._has(ready := pending.pop()):
                self._known[ready] = self._compute(ready)
        return self._known[size]

    def inherit(self, other: SizeEvaluator, changed: Iterable[Symbol]) -> None:
        """Reuse what `other` has computed, unless it depends on a symbol that has changed."""
        self._known = {d: v for d, v in other._known.items() if d.symbols.isdisjoint(changed)}
        self._hoisted = other._hoisted

    def hoist(self, size: Size, loops: Iterable[Symbol]) -> None:
        """Add up now the terms that do not change inside `loops`; LLVM would leave them there."""
        if isinstance(size, Dim):
            steady = from_terms({
                monomial: factor
                for monomial, factor in size.terms.items()
                if dims.symbols_of(*monomial).isdisjoint(loops)
            })  # fmt: skip
            if isinstance(steady, Dim):
                self(steady)
                self._hoisted[size] = steady

    def add(self, left: Integer, right: Integer) -> Integer:
        return left + right

    def multiply(self, left: Integer, right: Integer) -> Integer:
        return left * right

    def _has(self, size: Dim) -> bool:
        known = self._known.get(size)
        return known.region.is_open if isinstance(known, Value) else known is not None

    def _compute(self, size: Dim) -> Integer:
        if isinstance(size, Symbol):
            return self._value_of(size)
        if isinstance(size, Function):
            return self._apply(size, *map(self, size.arguments))
        total: Integer = size.terms.get((), 0)
        # Older symbols belong to outer loops; summing them first lets that part be hoisted.
        monomials = sorted(filter(None, size.terms), key=lambda m: monomial_order(m)[::-1])
        # Along a chain of slices or joins, each size is the one before and one more term.
        before = from_terms({**size.terms, monomials[-1]: 0})
        if isinstance(before, Dim) and self._has(before):
            total, monomials = self._known[before], monomials[-1:]
        elif (steady := self._hoisted.get(size)) is not None and self._has(steady):
            total, monomials = self._known[steady], [m for m in monomials if m not in steady.terms]
        for monomial in monomials:
            term: Integer = size.terms[monomial]
            for atom in monomial:
                term = self(atom) if _is(term, 1) else self.multiply(term, self(atom))
            total = term if _is(total, 0) else self.add(total, term)
        return total

    def _apply(self, function: Function, *arguments: Integer) -> Integer:
        match function:
            case Min():
                return smaller(*arguments)
            case Max():
                return larger(*arguments)
            case Quotient(arguments=(dividend, _)):
                top, bottom = arguments[0], larger(arguments[1], 1)
                if dims.is_nonnegative(dividend):
                    return quotient(top, bottom)
                sign = top >> 63  # flipping the bits of a negative dividend rounds it down
                return quotient(top ^ sign, bottom) ^ sign
        return (as_value(arguments[0]) >= 0).to(I64)


def _parts(size: Dim) -> list[Dim]:
    """What its value is computed from."""
    if isinstance(size, Function):
        return [argument for argument in size.arguments if isinstance(argument, Dim)]
    return [atom for atom in sorted(size.atoms, key=lambda atom: atom.serial) if atom is not size]


def _is(value: Integer, number: int) -> bool:
    return isinstance(value, int) and value == number
