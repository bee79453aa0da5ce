"""Loops, branches, functions and calls in generated code.

`for i in loop(n)` emits a loop, and runs its Python body once. A plain Python loop unrolls.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from onnxjit.jit.builder import CURRENT, Builder, Routine, builder
from onnxjit.jit.memory import Lanes, Pointer, Variable
from onnxjit.jit.odd_vectors import pad_between_blocks
from onnxjit.jit.target import X86, Target
from onnxjit.jit.values import (
    I32,
    U8,
    DType,
    Integer,
    Value,
    as_value,
    call_text,
    emit,
    literal,
    type_text,
    vector,
)

Argument = Value | Pointer | int


@dataclass(frozen=True)
class PointerTo:
    """The type of a parameter that is a pointer."""

    dtype: DType


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    inside, after = builder().labels(2)
    _branch(condition, inside, after)
    with builder().inner_region():
        yield
    builder().jump_then_start(after, after)


def both_ways(condition: Value | bool) -> Iterator[bool]:
    """If and else: `for holds in both_ways(c)` emits its body once for each outcome."""
    if isinstance(condition, bool):
        yield condition
        return
    yes, no, after = builder().labels(3)
    _branch(condition, yes, no)
    for holds, following in ((True, no), (False, after)):
        with builder().inner_region():
            yield holds
        builder().jump_then_start(after, following)


@contextmanager
def forever() -> Iterator[Callable[[Value | bool], None]]:
    """An endless loop. Gives a function that leaves it if a condition holds."""
    top, after = builder().labels(2)

    def leave_if(condition: Value | bool) -> None:
        [onward] = builder().labels(1)
        builder().do(f"br {as_value(condition)}, label %{after}, label %{onward}")
        builder().do(f"{onward}:")

    builder().jump_then_start(top, top)
    with builder().inner_region():
        yield leave_if
    builder().jump_then_start(top, after)


def loop(start: Integer, stop: Integer | None = None, step: Integer = 1) -> Iterator[Integer]:
    """As `range`, with a positive step."""
    if stop is None:
        start, stop = 0, start
    if (
        isinstance(start, int)
        and isinstance(stop, int)
        and isinstance(step, int)
        and stop - start <= step
    ):
        yield from range(start, stop, step)
        return
    counter = Variable(start)
    with when(start < stop), forever() as leave_if:
        current = counter.value
        yield current
        counter.value = current + step
        leave_if(
            counter.value.eq(stop) if isinstance(step, int) and step == 1 else counter.value >= stop
        )


def vectors(
    start: Integer, stop: Integer, width: int, *, whole: bool = False, masks: bool = True
) -> Iterator[Lanes]:
    """Cover a range with vectors, then its tail. `whole` promises that there is no tail.

    The tail is masked, if the CPU and `masks` allow, or else done one element at a time.
    """
    count = stop - start
    tail_start = stop if whole or width == 1 else stop - count % width
    for first in loop(start, tail_start, width):
        yield Lanes(first, width)
    if whole or width == 1 or (isinstance(count, int) and count % width == 0):
        return
    if masks and builder().target.has_masks:
        with when(tail_start < stop):
            yield Lanes(tail_start, width, first_lanes(stop - tail_start, width))
    else:
        for position in loop(tail_start, stop):
            yield Lanes(position, 1)


def first_lanes(count: Integer, width: int) -> Value:
    """A mask of the first `count` lanes; `count` must fit in 32 bits."""
    return vector(range(width), I32) < as_value(count).to(I32)


def define(
    hint: str,
    target: Target,
    parameters: Sequence[DType | PointerTo],
    body: Callable[..., Argument | None],
    returns: DType | PointerTo | None = None,
) -> Routine:
    """Make a function by calling `body` with its parameters. On a GPU, each thread runs it."""
    code = Builder(target)
    token = CURRENT.set(code)
    try:
        arguments = [
            Pointer(f"%p{n}", kind.dtype) if isinstance(kind, PointerTo) else Value(f"%p{n}", kind)
            for n, kind in enumerate(parameters)
        ]
        leave(body(*arguments))
        code.do("unreachable")
    finally:
        CURRENT.reset(token)
    result = (
        "ptr"
        if isinstance(returns, PointerTo)
        else "void"
        if returns is None
        else type_text(returns)
    )
    usual = f'nounwind "tune-cpu"="{target.cpu}" "no-jump-tables"="true"'
    attributes = " ".join([usual, *code.attributes])
    lines = [f"({', '.join(map(str, arguments))}) {attributes} {{", *code.entry, *code.body, "}"]
    if code.odd_vectors:
        lines = pad_between_blocks(lines, code.odd_vectors)
    rest = "\n".join([*lines, *code.declarations.values()])
    name = f"{hint}_{hashlib.sha256(rest.encode()).hexdigest()[:16]}"
    text = f"define {'ptx_kernel' if target.is_gpu else 'hidden'} {result} @{name}{rest}"
    return Routine(name, result, text, target, tuple(code.callees))


def leave(result: Argument | None = None) -> None:
    """Return from the function."""
    builder().do("ret void" if result is None else f"ret {_argument(result)}")
    builder().do(f"{builder().labels(1)[0]}:")


def call(callee: Routine | Pointer | str, *arguments: Argument) -> None:
    """Call a routine, an address, or a function that the loader finds by name."""
    builder().do(_call_text(callee, "void", arguments))


def call_for(dtype: DType, callee: Routine | Pointer | str, *arguments: Argument) -> Value:
    return emit(_call_text(callee, type_text(dtype), arguments), dtype)


def call_for_pointer(callee: Routine | Pointer | str, *arguments: Argument) -> Pointer:
    return Pointer(builder().define(_call_text(callee, "ptr", arguments)), U8)


def null() -> Pointer:
    return Pointer("null", U8)


def pause() -> None:
    """Tell the core that this loop is only waiting."""
    if builder().target.architecture == X86:
        builder().do(call_text("llvm.x86.sse2.pause", "void"))
    else:
        builder().do(call_text("llvm.aarch64.isb", "void", literal(15, I32)))


def _call_text(callee: Routine | Pointer | str, returns: str, given: Sequence[Argument]) -> str:
    arguments = list(map(_argument, given))
    if isinstance(callee, Pointer):
        return f"call {returns} {callee.name}({', '.join(map(str, arguments))})"
    if isinstance(callee, Routine):
        builder().callees[callee] = None
        return call_text(callee.name, callee.returns, *arguments, visibility="hidden")
    return call_text(callee, returns, *arguments)


def _argument(argument: Argument) -> Value | Pointer:
    return argument if isinstance(argument, Pointer) else as_value(argument)


def _branch(condition: Value | bool, yes: str, no: str) -> None:
    builder().do(f"br {as_value(condition)}, label %{yes}, label %{no}")
    builder().do(f"{yes}:")
