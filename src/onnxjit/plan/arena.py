"""Sharing one block of memory among buffers that are not alive at the same time.

Sizes are known only at run time. So what is fixed here is which buffers lie below which, by
packing them at typical sizes; each run then puts every buffer just above those below it.
"""

from __future__ import annotations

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
    for allocation in allocations:
        offset = allocation.typical_offset
        allocation.below = [a.buffer for a in rivals[allocation] if a.typical_offset < offset]
    return sorted(allocations, key=lambda a: a.typical_offset)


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
