"""A plan as plain data, at given sizes, for people to look at."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.lower import steps as S
from onnxjit.plan.accesses import writes
from onnxjit.plan.batches import in_one_part
from onnxjit.plan.segments import Segment, plan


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
    step: S.Step
    stream: int
    waits_for: tuple[int, ...]
    """The numbers of the steps whose notifications it needs. A barrier needs none."""
    bodies: tuple[Outline, ...]
    """A loop's body, or the two sides of a branch."""
    stage: int
    """A barrier lies between one stage and the next."""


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
    """The most bytes of the arena that are alive at once, if the steps run in their order.

    Neither figure counts nested bodies.
    """


def outline(procedure: S.Procedure, *, parallel: bool, sizes: Mapping[Symbol, int]) -> Outline:
    """Symbols not in `sizes` take typical values. Of a large batch, this shows one part."""

    def measure(size: Size) -> int:
        return max(0, dims.typical(dims.substitute(size, sizes)))

    sizes = in_one_part(procedure, sizes)
    known = dims.symbols_of(*(size for array in procedure.parameters for size in array.shape))
    early = {array.buffer for array in procedure.results if dims.symbols_of(*array.shape) <= known}

    def visit(procedure: S.Procedure, provided: set[S.Buffer]) -> Outline:
        segments = plan(replace(procedure, checks=()), known, provided, parallel=parallel)
        steps = tuple(_steps(segments, lambda body: visit(body, set())))
        offsets, arena_bytes = _offsets(segments, measure)
        kinds, spans = _kinds(procedure, segments), _spans(procedure, steps)
        buffers = tuple(
            OutlinedBuffer(
                buffer, kinds[buffer], measure(buffer.nbytes), offsets.get(buffer), *span
            )
            for buffer, span in spans.items()
        )
        changes = [0] * (len(steps) + 2)
        for allocation in (a for segment in segments for a in segment.allocations):
            first, last = allocation.buffer, [allocation.buffer, *allocation.life.heirs][-1]
            changes[spans[first][0]] += measure(allocation.nbytes)
            changes[spans[last][1] + 1] -= measure(allocation.nbytes)
        return Outline(steps, buffers, arena_bytes, max(itertools.accumulate(changes)))

    return visit(procedure, early)


def _steps(
    segments: Sequence[Segment], visit: Callable[[S.Procedure], Outline]
) -> Iterator[OutlinedStep]:
    start = 0
    for number, stage in enumerate(stage for segment in segments for stage in segment.stages):
        for member in stage:
            waits_for = tuple(start + position for position in member.waits_for)
            bodies = tuple(map(visit, S.bodies_of(member.step)))
            yield OutlinedStep(member.step, member.stream, waits_for, bodies, number)
        start += len(stage)


def _offsets(
    segments: Sequence[Segment], measure: Callable[[Size], int]
) -> tuple[dict[S.Buffer, int], int]:
    """Where each buffer starts, and where the highest ends."""
    offsets: dict[S.Buffer, int] = {}
    ends: dict[S.Buffer, int] = {}
    top = 0
    for segment in segments:
        base = top
        for allocation in segment.allocations:
            start = max((ends[below] for below in allocation.below), default=base)
            offsets |= dict.fromkeys([allocation.buffer, *allocation.life.heirs], start)
            ends[allocation.buffer] = start + measure(allocation.nbytes)
            top = max(top, ends[allocation.buffer])
    return offsets, top


def _kinds(procedure: S.Procedure, segments: Sequence[Segment]) -> dict[S.Buffer, Kind]:
    by_home = {S.Home.GIVEN: Kind.ALIAS, S.Home.WEIGHT: Kind.WEIGHT, S.Home.ARENA: Kind.ARENA}
    return (
        {b: by_home[b.home] for step in procedure.steps for b in (*step.buffers, *writes(step))}
        | {heir: Kind.IN_PLACE for s in segments for a in s.allocations for heir in a.life.heirs}
        | {array.buffer: Kind.INPUT for array in procedure.parameters}
        | {array.buffer: Kind.OUTPUT for array in procedure.results}
    )


def _spans(
    procedure: S.Procedure, steps: Sequence[OutlinedStep]
) -> dict[S.Buffer, tuple[int, int]]:
    spans = {array.buffer: (0, 0) for array in procedure.parameters}
    uses = [[*each.step.buffers, *writes(each.step)] for each in steps]
    for number, buffers in enumerate([*uses, [array.buffer for array in procedure.results]]):
        for buffer in buffers:
            spans[buffer] = spans.get(buffer, (number,))[0], number
    return spans
