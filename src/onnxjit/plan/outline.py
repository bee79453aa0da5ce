"""A plan as plain data, at given sizes, for people to look at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.lower import steps as S
from onnxjit.plan.segments import plan


class Kind(Enum):
    INPUT = "input"
    WEIGHT = "weight"
    ARENA = "arena"
    ALIAS = "alias"
    """It stays where a branch, a loop or a host step left it."""
    IN_PLACE = "in place"
    """It is written over a buffer that the same step reads for the last time."""
    OUTPUT = "output"


@dataclass(frozen=True)
class OutlinedStep:
    step: S.Launch | S.Exchange
    stream: int
    waits_for: tuple[int, ...]
    """The numbers of steps in other streams."""
    bodies: tuple[Outline, ...]
    """A loop's body, or the two sides of a branch."""


@dataclass(frozen=True)
class OutlinedBuffer:
    buffer: S.Buffer
    kind: Kind
    nbytes: int
    offset: int | None
    """Where it lies if it is in an arena, with the segments' arenas laid end to end."""
    first_step: int
    last_step: int
    """It is released after this step. For a result, this is the number of steps."""


@dataclass(frozen=True)
class Outline:
    steps: tuple[OutlinedStep, ...]
    buffers: tuple[OutlinedBuffer, ...]
    arena_bytes: int
    peak_bytes: int
    """The most bytes of the arena that are alive at once. Neither figure counts nested bodies."""


def outline(procedure: S.Procedure, *, parallel: bool, sizes: Mapping[Symbol, int]) -> Outline:
    """Symbols that are not in `sizes` take their typical values."""

    def measure(size: Size) -> int:
        return max(0, dims.typical(dims.substitute(size, sizes)))

    def bodies(step: S.Step) -> tuple[Outline, ...]:
        inner = [step.body] if isinstance(step, S.Repeat) else []
        inner += [step.if_true, step.if_false] if isinstance(step, S.Fork) else []
        return tuple(outline(body, parallel=parallel, sizes=sizes) for body in inner)

    known = dims.symbols_of(*(check.condition for check in procedure.checks))
    results = {result.buffer for result in procedure.results}
    segments = plan(
        S.Procedure(procedure.parameters, procedure.steps, procedure.results, ()), known, results
    )
    steps = [
        OutlinedStep(inner, stream, (), bodies(inner))
        for segment in segments
        for step in segment.steps
        for stream, inner in enumerate(step.loops if isinstance(step, S.Streams) else [step])
    ]
    offsets: dict[S.Buffer, int] = {}
    top = 0
    for segment in segments:
        base = top
        for a in segment.allocations:
            offsets[a.buffer] = max((offsets[b] + measure(b.nbytes) for b in a.below), default=base)
            top = max(top, offsets[a.buffer] + measure(a.buffer.nbytes))
    lives: dict[S.Buffer, tuple[int, int]] = {}
    for number, used in enumerate([*(s.step.buffers for s in steps), results]):
        for buffer in used:
            lives[buffer] = lives.get(buffer, (number,))[0], number
    kinds = {S.Home.GIVEN: Kind.ALIAS, S.Home.WEIGHT: Kind.WEIGHT, S.Home.ARENA: Kind.ARENA}
    special = dict.fromkeys(results, Kind.OUTPUT) | {
        p.buffer: Kind.INPUT for p in procedure.parameters
    }
    buffers = tuple(
        OutlinedBuffer(b, special.get(b, kinds[b.home]), measure(b.nbytes), offsets.get(b), *life)
        for b, life in lives.items()
    )
    placed = [b for b in buffers if b.offset is not None]
    peak = max(
        (
            sum(b.nbytes for b in placed if b.first_step <= n <= b.last_step)
            for n in range(len(steps))
        ),
        default=0,
    )
    return Outline(tuple(steps), buffers, top, peak)
