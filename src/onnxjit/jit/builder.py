"""The text of the LLVM function that is being written.

It is built as plain text because `llvmlite.ir` is several times slower and lacks bfloat.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from onnxjit.jit.odd_vectors import OddVector
from onnxjit.jit.target import Target


@dataclass(frozen=True, eq=False)
class Routine:
    """One native function."""

    name: str
    returns: str
    text: str
    target: Target
    callees: tuple[Routine, ...]


class Region:
    """A loop's body or a branch. Values made inside it cannot be used once it is closed."""

    is_open = True


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.entry: list[str] = []
        self.body: list[str] = []
        self.lines = self.body
        self.declarations: dict[str, str] = {}
        self.attributes: list[str] = []
        self.callees: dict[Routine, None] = {}
        self.odd_vectors: dict[str, OddVector] = {}
        self.region = self.outermost = Region()
        self._numbers = itertools.count()

    def define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def jump_then_start(self, destination: str, label: str) -> None:
        self.lines += [f"br label %{destination}", f"{label}:"]

    @contextmanager
    def inner_region(self) -> Iterator[None]:
        outer, self.region = self.region, Region()
        yield
        self.region.is_open = False
        self.region = outer


CURRENT: ContextVar[Builder] = ContextVar("builder")
builder = CURRENT.get


def current_target() -> Target:
    return builder().target


@contextmanager
def at_entry() -> Iterator[None]:
    """Emit straight-line code at the top of the function, so that it runs once."""
    code = builder()
    lines, region = code.lines, code.region
    code.lines, code.region = code.entry, code.outermost
    yield
    code.lines, code.region = lines, region
