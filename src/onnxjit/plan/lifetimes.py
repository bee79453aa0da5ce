"""When each buffer is alive, and which results take over the memory of a source."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from onnxjit.lower.steps import Buffer, Home
from onnxjit.plan.accesses import overwritable, writes
from onnxjit.plan.streams import Stage


@dataclass
class Lifetime:
    first_stage: int
    last_stage: int
    after: int = 0
    """A bit for each step of the first stage that is over before any use."""
    until: int = 1
    """A bit for each step of the last stage that is a use."""
    heirs: list[Buffer] = field(default_factory=list)
    """The results that are written over the buffer, one after another. Their uses count too."""

    def precedes(self, other: Lifetime) -> bool:
        if self.last_stage == other.first_stage:
            return not self.until & ~other.after
        return self.last_stage < other.first_stage


def lifetimes(
    stages: Sequence[Stage], results: Collection[Buffer], provided: Collection[Buffer]
) -> dict[Buffer, Lifetime]:
    """Of the buffers that need a place of their own in an arena."""
    lives: dict[Buffer, Lifetime] = {}
    for number, stage in enumerate(stages):
        for position, member in enumerate(stage):
            for buffer in member.step.buffers:
                if buffer.home is not Home.ARENA or buffer in provided:
                    continue
                life = lives.setdefault(buffer, Lifetime(number, number, member.follows, 0))
                if life.first_stage == number:
                    life.after &= member.follows
                life.until = (life.until if life.last_stage == number else 0) | 1 << position
                life.last_stage = number
    for buffer in results:
        if buffer not in provided:
            life = lives.setdefault(buffer, Lifetime(len(stages), len(stages)))
            life.last_stage, life.until = len(stages), 1
    _write_in_place(stages, lives)
    return lives


def _write_in_place(stages: Sequence[Stage], lives: dict[Buffer, Lifetime]) -> None:
    writers = Counter(b for stage in stages for member in stage for b in writes(member.step))
    latest = dict(lives)
    """The lifetime of each buffer that has no heir yet, ancestors included."""
    for number, stage in enumerate(stages):
        for position, member in enumerate(stage):
            over = member.follows | 1 << position
            for source in overwritable(member.step):
                [result], life = writes(member.step), latest.get(source)
                is_last_use = life and life.last_stage == number and not life.until & ~over
                if life and is_last_use and result in lives and writers[result] == 1:
                    own = lives.pop(result)
                    life.last_stage, life.until = own.last_stage, own.until
                    life.heirs.append(result)
                    latest[result] = latest.pop(source)
                    break
