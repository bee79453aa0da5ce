"""Cutting a procedure wherever a size comes to be known, since later buffers depend on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnxjit import dims
from onnxjit.dims import Symbol
from onnxjit.lower.steps import Buffer, CallHost, Home, Launch, Procedure, Step
from onnxjit.plan.accesses import prerequisites, symbols_used
from onnxjit.plan.arena import Allocation, pack
from onnxjit.plan.lifetimes import lifetimes
from onnxjit.plan.order import thrifty_order
from onnxjit.plan.streams import Stage, overlap_branches, overlap_loops
from onnxjit.tensor.scope import Check


@dataclass
class Segment:
    """Its checks are made and its arena is laid out, and then its stages run."""

    known: frozenset[Symbol]
    checks: list[Check]
    allocations: list[Allocation]
    stages: list[Stage]

    @property
    def steps(self) -> list[Step]:
        return [member.step for stage in self.stages for member in stage]


def plan(
    procedure: Procedure,
    known: frozenset[Symbol],
    provided: Collection[Buffer] = (),
    *,
    parallel: bool = False,
) -> list[Segment]:
    """`provided` are results for which the caller has memory."""
    results = [r.buffer for r in procedure.results if r.buffer.home is not Home.WEIGHT]
    cut, overlap = (_cut_late, overlap_branches) if parallel else (_cut_at_once, overlap_loops)
    staged: list[list[Stage]] = []
    needed_later = set(results)
    for steps in reversed(cut(procedure.steps)):
        ordered = thrifty_order(steps, needed_later=needed_later, provided=provided)
        staged.append(list(overlap(ordered)))
        needed_later.update(buffer for step in steps for buffer in step.buffers)
    staged.reverse()
    lives = lifetimes([stage for stages in staged for stage in stages], results, provided)
    segments, pending, start = [], list(procedure.checks), 0
    for stages in staged:
        is_due = [_symbols(check) <= known for check in pending]
        checks = [check for check, due in zip(pending, is_due, strict=True) if due]
        pending = [check for check, due in zip(pending, is_due, strict=True) if not due]
        stop = start + len(stages) + (stages is staged[-1])  # an empty result has no step
        born = {buffer: life for buffer, life in lives.items() if start <= life.first_stage < stop}
        segments.append(Segment(known, checks, pack(born), stages))
        known, start = known.union(*(step.defines for step in segments[-1].steps)), stop
    assert not pending, "a check needs a size that is never computed"
    return segments


def _cut_at_once(steps: Sequence[Step]) -> list[list[Step]]:
    parts: list[list[Step]] = [[]]
    for step in steps:
        parts[-1].append(step)
        if step.defines:
            parts.append([])
    return parts


def _cut_late(steps: Sequence[Step]) -> list[list[Step]]:
    """A host step's segment takes in the later steps that need none of its sizes or results."""
    parts: list[list[Step]] = [[]]
    first_open = 0
    known_from: dict[Symbol, int] = {}
    ready_from: list[int] = []
    for step, needs in zip(steps, prerequisites(steps), strict=True):
        part = len(parts) - 1
        if isinstance(step, Launch | CallHost) and first_open < part:
            sizes = (known_from.get(symbol, 0) for symbol in symbols_used(step))
            part = max([first_open, *sizes, *(ready_from[need] for need in needs)])
        parts[part].append(step)
        ready_from.append(part + bool(step.defines))
        known_from.update(dict.fromkeys(step.defines, part + 1))
        if ready_from[-1] == len(parts):
            parts.append([])
        if step.defines and not isinstance(step, CallHost):
            first_open = part + 1
    return parts


def _symbols(check: Check) -> frozenset[Symbol]:
    return dims.symbols_of(check.condition, *(p for p in check.message if not isinstance(p, str)))
