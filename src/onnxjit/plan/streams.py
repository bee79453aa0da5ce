"""Dealing independent steps out to streams, which may run at the same time.

A step is often too small to divide among threads, but a whole branch or loop is not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxjit.lower.steps import CallHost, Launch, Parts, Repeat, Step, with_nested
from onnxjit.plan.accesses import prerequisites

MOST_STREAMS = 16
_MOST_STEPS = 512
"""A barrier after this many bounds how far a stream runs ahead, and so the memory that it holds."""
_LOOKAHEAD = 8
"""Branches that are summed meet one by one, each just before the next begins."""


@dataclass(frozen=True)
class Streamed:
    """A step of a stage. It names the others by their positions in that stage."""

    step: Step
    stream: int = 0
    waits_for: tuple[int, ...] = ()
    """Steps of other streams, whose notifications it needs."""
    follows: int = 0
    """A bit for each step that is certain to be over when it starts."""


Stage = tuple[Streamed, ...]
"""What lies between two barriers: one step, or several streams. Its own order is a valid one."""


def overlap_loops(steps: Sequence[Step]) -> Iterator[Stage]:
    """Hold each loop back until a step needs its results, and start those held back together."""
    held: list[int] = []
    for number, (step, needs) in enumerate(zip(steps, prerequisites(steps), strict=True)):
        if not needs.isdisjoint(held):
            yield from overlap_branches([steps[loop] for loop in held])
            held.clear()
        if _is_plain_loop(step):
            held.append(number)
        else:
            yield (Streamed(step),)
    yield from overlap_branches([steps[loop] for loop in held])


def overlap_branches(steps: Sequence[Step]) -> Iterator[Stage]:
    """A stage opens where the steps branch, and closes where the branches have all met."""
    all_needs = prerequisites(steps)
    needed = set().union(*all_needs)
    newest_needs = [max(needs, default=-1) for needs in all_needs]
    stage = _OpenStage(0)
    for number, (step, needs) in enumerate(zip(steps, all_needs, strict=True)):
        if not _may_overlap(step):
            yield from stage.close()
            yield (Streamed(step),)
            stage = _OpenStage(number + 1)
            continue
        upcoming = newest_needs[number + 1 : number + _LOOKAHEAD]
        is_alone = min(upcoming, default=number) >= number
        if stage.is_full or (is_alone and stage.all_meet_at(needs)):
            yield from stage.close()
            stage = _OpenStage(number)
        stage.add(step, needs, is_needed=number in needed)
    yield from stage.close()


class _OpenStage:
    def __init__(self, start: int) -> None:
        self._start = start
        self._members: list[Streamed] = []
        self._tails: list[int] = []
        """The latest step of each stream."""
        self._needed = 0
        """A bit for each step that another needs."""

    @property
    def is_full(self) -> bool:
        return len(self._members) == _MOST_STEPS

    def all_meet_at(self, needs: set[int]) -> bool:
        sources = self._positions(needs)
        is_meeting = len({self._members[source].stream for source in sources}) > 1
        return is_meeting and not self._needed & ~self._up_to(sources)

    def add(self, step: Step, needs: set[int], *, is_needed: bool) -> None:
        sources, position = self._positions(needs), len(self._members)
        stream = self._stream_after(sources)
        follows, waits_for = self._up_to(self._tails[stream : stream + 1]), []
        for source in sorted(sources, reverse=True):
            if not follows >> source & 1:
                waits_for.append(source)
                follows |= self._up_to([source])
        self._members.append(Streamed(step, stream, tuple(waits_for), follows))
        self._tails[stream : stream + 1] = [position]
        self._needed |= is_needed << position

    def close(self) -> Iterator[Stage]:
        """The trunk, which all the streams follow, needs none."""
        branches = (member for member in self._members if member.stream)
        trunk = min((_trailing_ones(m.follows) for m in branches), default=len(self._members))
        yield from ((Streamed(member.step),) for member in self._members[:trunk])
        if rest := self._members[trunk:]:
            yield tuple(
                Streamed(
                    member.step,
                    member.stream,
                    tuple(source - trunk for source in member.waits_for if source >= trunk),
                    member.follows >> trunk,
                )
                for member in rest
            )

    def _stream_after(self, sources: list[int]) -> int:
        """One whose steps are over by then anyway; or else a new one; or else the stalest."""
        over = self._up_to(sources)
        for stream, tail in enumerate(self._tails):
            if over >> tail & 1:
                return stream
        if len(self._tails) < MOST_STREAMS:
            return len(self._tails)
        return self._tails.index(min(self._tails))

    def _positions(self, numbers: set[int]) -> list[int]:
        return [number - self._start for number in numbers if number >= self._start]

    def _up_to(self, positions: Sequence[int]) -> int:
        """A bit for each of these steps, and for all that they follow."""
        bits = 0
        for position in positions:
            bits |= self._members[position].follows | 1 << position
        return bits


def _trailing_ones(bits: int) -> int:
    return (~bits & (bits + 1)).bit_length() - 1


def _may_overlap(step: Step) -> bool:
    """Scratch memory cannot move while streams run, so all of their sizes are known beforehand."""
    return isinstance(step, CallHost) or not any(inner.defines for inner in with_nested(step))


def _is_plain_loop(step: Step) -> bool:
    """Or parts that hold one. Parts that hold several overlap those instead."""
    if isinstance(step, Parts):
        exchanges = [inner for inner in step.body.steps if not isinstance(inner, Launch)]
        return len(exchanges) == 1 and _is_plain_loop(exchanges[0])
    if not isinstance(step, Repeat) or step.defines:
        return False
    return all(isinstance(inner, Launch) for inner in step.body.steps)
