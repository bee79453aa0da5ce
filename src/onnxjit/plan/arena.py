"""Sharing one block of memory among buffers that are not alive at the same time.

Sizes are known only at run time. So what is fixed here is which buffers lie below which, by
packing them at typical sizes; each run then puts every buffer just above those below it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxjit import dims
from onnxjit.dims import Size
from onnxjit.lower.steps import Buffer
from onnxjit.plan.lifetimes import Lifetime

ALIGNMENT = 64


@dataclass(eq=False)
class Allocation:
    buffer: Buffer
    life: Lifetime
    below: list[Buffer] = field(default_factory=list)
    typical_offset: int = 0

    @property
    def nbytes(self) -> Size:
        return dims.round_up(self.buffer.nbytes, ALIGNMENT)

    @property
    def place(self) -> tuple[Size, tuple[Buffer, ...]]:
        """Allocations with equal places have equal offsets at all sizes."""
        return self.buffer.nbytes, tuple(self.below)

    @property
    def typical_bytes(self) -> int:
        return max(1, dims.typical(self.buffer.nbytes))


def pack(lifetimes: Mapping[Buffer, Lifetime]) -> list[Allocation]:
    """The allocations, each after all that lie below it."""
    allocations = [Allocation(*pair) for pair in lifetimes.items()]
    rivals = _alive_together(allocations)
    placed: set[Allocation] = set()
    for allocation in sorted(allocations, key=lambda a: -a.typical_bytes):
        neighbours = sorted(
            (a for a in rivals[allocation] if a in placed), key=lambda a: a.typical_offset
        )
        for neighbour in neighbours:
            if allocation.typical_offset + allocation.typical_bytes <= neighbour.typical_offset:
                break
            end = neighbour.typical_offset + neighbour.typical_bytes
            allocation.typical_offset = max(allocation.typical_offset, end)
        placed.add(allocation)
    allocations.sort(key=lambda a: a.typical_offset)
    _stack(allocations, rivals)
    return allocations


def _stack(lowest_first: list[Allocation], rivals: Mapping[Allocation, list[Allocation]]) -> None:
    """Say what each rests on, in as few buffers as can be: every run has to go through them.

    The first buffer in a place stands for all that share it.
    """
    numbers: dict[tuple[Size, tuple[Buffer, ...]], int] = {}
    place_of: dict[Allocation, int] = {}
    firsts: list[Buffer] = []
    beneath: list[int] = []
    """For each place, a bit for each that lies anywhere under it."""
    for allocation in lowest_first:
        covered = 0
        for place in sorted({place_of[a] for a in rivals[allocation] if a in place_of})[::-1]:
            if not covered >> place & 1:
                allocation.below.append(firsts[place])
                covered |= beneath[place] | 1 << place
        place_of[allocation] = numbers.setdefault(allocation.place, len(numbers))
        if place_of[allocation] == len(firsts):
            firsts.append(allocation.buffer)
            beneath.append(covered)


def _alive_together(allocations: list[Allocation]) -> dict[Allocation, list[Allocation]]:
    rivals: dict[Allocation, list[Allocation]] = {allocation: [] for allocation in allocations}
    alive: list[Allocation] = []
    for allocation in sorted(allocations, key=lambda a: a.life.first_stage):
        life = allocation.life
        alive = [other for other in alive if other.life.last_stage >= life.first_stage]
        for other in alive:
            if not (other.life.precedes(life) or life.precedes(other.life)):
                rivals[allocation].append(other)
                rivals[other].append(allocation)
        alive.append(allocation)
    return rivals
