"""The value of one element, in terms of loop counters and a kernel's operands."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from onnxjit import dims
from onnxjit.dims import Dim, Size, Symbol
from onnxjit.jit import I64, DType

_OPERATION_COSTS = {
    "div": 4,
    "rem": 20,
    "sqrt": 6,
    "exp": 12,
    "decay": 12,
    "log": 20,
    "erf": 20,
    "erfp1": 14,
    "tanh": 18,
    "to_byte": 4,
}
_SIMPLE_OPERATIONS = {
    "add", "sub", "mul", "max", "min", "fmax", "and", "or", "xor", "shl", "shr", "eq", "lt", "le",
    "where", "center", "not", "neg", "abs", "floor", "ceil", "round", "cast", "bitcast",
    "from_half", "to_half", "to_bfloat",
}  # fmt: skip


class _Interned(type):
    """Equal expressions are one object, so comparing and hashing them is free."""

    _known: ClassVar[WeakValueDictionary[Hashable, Any]] = WeakValueDictionary()

    def __call__(cls, *parts: Hashable) -> Any:
        expr = cls._known.get((cls, parts))
        if expr is None:
            expr = cls._known[cls, parts] = super().__call__(*parts)
            expr.__dict__["parts"] = parts
        return expr


class Expr(metaclass=_Interned):
    dtype: DType
    parts: tuple[Any, ...]

    @cached_property
    def children(self) -> tuple[Expr, ...]:
        return tuple(part for part in _flat(self.parts) if isinstance(part, Expr))

    @property
    def sizes(self) -> tuple[Size, ...]:
        return ()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return ()

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The counters and other symbols that its value depends on."""
        used = dims.symbols_of(*self.sizes).union(*(child.symbols for child in self.children))
        return used.difference(self.binds)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    dtype: DType
    bits: bytes


@dataclass(frozen=True, eq=False)
class Argument(Expr):
    """A number that the step supplies, so that steps which differ only in it share a kernel."""

    dtype: DType
    slot: int


@dataclass(frozen=True, eq=False)
class Load(Expr):
    dtype: DType
    slot: int
    offset: Size

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.offset,)


@dataclass(frozen=True, eq=False)
class Position(Expr):
    size: Size
    dtype: ClassVar[DType] = I64  # type: ignore[misc]

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.size,)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    dtype: DType
    name: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Tabulated(Apply):
    """A function of one byte, whose 256 results are an operand of the kernel."""

    slot: int


@dataclass(frozen=True, eq=False)
class Choose(Expr):
    """`inside` where no margin is negative. Neither side is evaluated where it is not chosen."""

    dtype: DType
    margins: tuple[Size, ...]
    inside: Expr
    outside: Expr

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.margins


@dataclass(frozen=True, eq=False)
class Let(Expr):
    """`body`, whose offsets use `symbol` for an index that is data."""

    dtype: DType
    symbol: Symbol
    value: Expr
    body: Expr

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)


@dataclass(frozen=True, eq=False)
class Checked(Expr):
    """An index, wrapped if negative. One out of range is reported, and replaced with 0."""

    index: Expr
    limit: Size
    message_slot: int
    dtype: ClassVar[DType] = I64  # type: ignore[misc]

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (self.limit,)


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """A reduction of `body` over loops, outermost first."""

    dtype: DType
    name: str
    loops: tuple[Symbol, ...]
    body: Expr

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.loops


@dataclass(frozen=True, eq=False)
class Given(Expr):
    """A value that the kernel itself provides, such as a finished sum of products."""

    dtype: DType
    name: str
    loops: tuple[Symbol, ...]

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.loops


@dataclass(frozen=True)
class Store:
    slot: int
    offset: Size
    value: Expr

    @property
    def target(self) -> Load:
        """The element that it writes."""
        return Load(self.value.dtype, self.slot, self.offset)


def walk(expr: Expr) -> list[Expr]:
    """Each distinct part, after its children."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for child in expr.children:
                visit(child)
            seen[expr] = None

    visit(expr)
    return list(seen)


def loads(expr: Expr) -> list[Load]:
    return [part for part in walk(expr) if isinstance(part, Load)]


def folds(expr: Expr) -> list[Fold]:
    return [part for part in walk(expr) if isinstance(part, Fold)]


def cost(expr: Expr) -> int:
    """About how many instructions its arithmetic takes, with each fold's body counted once."""
    names = (part.name for part in walk(expr) if isinstance(part, Apply))
    return sum(
        1 if name in _SIMPLE_OPERATIONS else _OPERATION_COSTS.get(name, 24) for name in names
    )


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild from the leaves up, passing each rebuilt part through `change`."""
    new: dict[Expr, Expr] = {}
    for old in walk(expr):
        parts = _map_parts(old.parts, lambda part: new[part] if isinstance(part, Expr) else part)
        new[old] = change(type(old)(*parts))
    return new[expr]


def substitute(expr: Expr, values: Mapping[Symbol, Size]) -> Expr:
    """Replace counters, bound ones too. A fold loses a loop whose counter becomes a number."""

    def change(part: Expr) -> Expr:
        parts = _map_parts(
            part.parts, lambda p: dims.substitute(p, values) if isinstance(p, Dim) else p
        )
        if isinstance(part, Fold):
            parts = (
                *parts[:2],
                tuple(loop for loop in parts[2] if isinstance(loop, Dim)),
                parts[3],
            )
        return type(part)(*parts)

    return transform(expr, change)


def _flat(parts: tuple[Any, ...]) -> Iterator[Any]:
    for part in parts:
        yield from part if isinstance(part, tuple) else (part,)


def _map_parts(parts: tuple[Any, ...], change: Callable[[Any], Any]) -> tuple[Any, ...]:
    return tuple(tuple(map(change, p)) if isinstance(p, tuple) else change(p) for p in parts)
