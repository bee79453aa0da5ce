"""What tracing gathers besides tensors: run-time checks and data-dependent sizes."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxjit import dims, errors
from onnxjit.dims import Shape, Size, Symbol
from onnxjit.limits import RANK, Limit

if TYPE_CHECKING:
    from onnxjit.tensor.core import Tensor

type MessagePart = str | Size | Shape


@dataclass(frozen=True)
class Check:
    """A condition on sizes that must be 1 at run time."""

    condition: Size
    message: tuple[str | Size, ...]
    error: type[errors.Error] | None
    """None marks a guard: the model may be right, but this program assumed too much."""


@dataclass(frozen=True, eq=False)
class Block:
    """A function from tensors to tensors: a whole model, a branch, or the body of a loop."""

    parameters: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    definers: tuple[Tensor, ...]
    """The tensors whose computation gives values to symbols, in order."""
    checks: tuple[Check, ...]


@dataclass
class Scope:
    """A block while it is being traced."""

    speculates: bool
    serials: Iterator[int]
    origin: str = ""
    """Names the part of the user's model that is being traced."""
    checks: dict[Size, Check] = field(default_factory=dict)
    definers: list[Tensor] = field(default_factory=list)
    interned: dict[Hashable, Tensor] = field(default_factory=dict)
    broadcasts: dict[Size, frozenset[Size]] = field(default_factory=dict)
    """For a size that is the broadcast of others, those others."""

    def block(self, parameters: Sequence[Tensor], results: Sequence[Tensor]) -> Block:
        checks = tuple(self.checks.values())
        return Block(tuple(parameters), tuple(results), tuple(self.definers), checks)


_current: ContextVar[Scope] = ContextVar("scope")
current_scope = _current.get


@contextmanager
def tracing(*, speculate: bool = False) -> Iterator[Scope]:
    """Trace a whole model. With `speculate`, `assume` may put guards on it."""
    with entered(Scope(speculate, itertools.count())) as scope:
        yield scope


@contextmanager
def nested_scope() -> Iterator[Scope]:
    """Trace a branch or a loop body. It may use outer tensors only if they are `is_fixed`."""
    outer = current_scope()
    with entered(Scope(outer.speculates, outer.serials, outer.origin)) as scope:
        yield scope


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    token = _current.set(scope)
    try:
        yield scope
    finally:
        _current.reset(token)


def fresh_symbol(least: int = 0, most: Size = dims.LARGEST_SIZE, guess: int = 128) -> Symbol:
    return dims.symbol(f"#{next(current_scope().serials)}", least, most, guess)


def require(
    condition: Size, *message: MessagePart, error: type[errors.Error] = errors.Fail
) -> None:
    """Fail with `message` unless `condition` holds: now if that is known, else at run time."""
    if condition == 1:
        return
    scope = current_scope()
    parts = tuple(_spell((scope.origin, ": ", *message) if scope.origin else message))
    if condition == 0:
        raise error("".join(map(str, parts)))
    scope.checks.setdefault(condition, Check(condition, parts, error))


def require_equal(left: Size, right: Size, what: str) -> None:
    require(dims.equal(left, right), what, " must be equal, but are ", left, " and ", right)


def require_within(limit: Limit, count: Size) -> None:
    if isinstance(count, dims.Dim):
        is_within = dims.at_most(count, limit.most)
        require(is_within, *limit.complaint(count), error=errors.NotImplemented)
    else:
        limit.check(count, current_scope().origin)


def assume(condition: Size) -> bool:
    """Whether the caller may rely on `condition`, which holds for all usual inputs."""
    scope = current_scope()
    if isinstance(condition, int):
        return bool(condition)
    if scope.speculates:
        message = (scope.origin, ": this program was compiled for other sizes")
        scope.checks.setdefault(condition, Check(condition, message, None))
    return condition in scope.checks


def _spell(message: Sequence[MessagePart]) -> Iterator[str | Size]:
    for part in message:
        if isinstance(part, tuple):
            # Each of a long list's sizes may have a check that quotes the list.
            shown = (*part[: RANK.most], "...") if len(part) > RANK.most else part
            yield from ["[", *[item for size in shown for item in (", ", size)][1:], "]"]
        else:
            yield part
