"""Cutting a procedure wherever a size comes to be known, since later buffers depend on it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from onnxjit import dims
from onnxjit.dims import Symbol
from onnxjit.lower.steps import Buffer, Home, Procedure, Step
from onnxjit.plan.arena import Allocation, pack
from onnxjit.plan.streams import overlap_loops
from onnxjit.tensor.scope import Check


@dataclass
class Segment:
    """Its checks are made and its arena is laid out, and then its steps run."""

    known: frozenset[Symbol]
    checks: list[Check]
    allocations: list[Allocation]
    steps: list[Step]


def plan(
    procedure: Procedure, known: frozenset[Symbol], provided: Collection[Buffer] = ()
) -> list[Segment]:
    """`provided` are results for which the caller has memory."""
    steps = overlap_loops(procedure.steps)
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    uses = [*(step.buffers for step in steps), [result.buffer for result in procedure.results]]
    for number, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.home is Home.ARENA and buffer not in provided:
                lifetimes[buffer] = lifetimes.get(buffer, (number,))[0], number
    segments, pending = [], list(procedure.checks)
    for start, stop in _spans(steps):
        is_due = [_symbols(check) <= known for check in pending]
        checks = [check for check, due in zip(pending, is_due, strict=True) if due]
        pending = [check for check, due in zip(pending, is_due, strict=True) if not due]
        born = {buffer: life for buffer, life in lifetimes.items() if start <= life[0] < stop}
        segments.append(Segment(known, checks, pack(born), steps[start:stop]))
        known = known.union(*(step.defines for step in steps[start:stop]))
    assert not pending, "a check needs a size that is never computed"
    return segments


def _spans(steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
    start = 0
    for number, step in enumerate(steps, 1):
        if step.defines:
            yield start, number
            start = number
    yield start, len(steps) + 1


def _symbols(check: Check) -> frozenset[Symbol]:
    return dims.symbols_of(check.condition, *(p for p in check.message if not isinstance(p, str)))
