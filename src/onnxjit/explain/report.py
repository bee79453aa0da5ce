"""An explanation as plain data, at one choice of sizes."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Partition:
    provider: str
    nodes: list[tuple[str, str]]
    """Each with the reason why it is with this provider."""


@dataclass(frozen=True)
class Buffer:
    name: str
    """Of the model's input or output, if it is one."""
    kind: str
    nbytes: int
    offset: int | None
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Step:
    kind: str
    """A family of kernels, or else "Host", "Sizes", "Branch", "Loop" or "Parts"."""
    nodes: list[str]
    operators: str
    result: str
    """Its type and shape, where that is known."""
    reason: str
    """Why a fused kernel takes in no more nodes."""
    operations: int
    weight_bytes: int
    reads: list[int]
    writes: list[int]
    """Positions in the plan's buffers."""
    stream: int
    waits_for: tuple[int, ...]
    bodies: list[Plan]


@dataclass(frozen=True)
class Plan:
    """The steps of the model, of a branch, or of a loop's body."""

    title: str
    steps: list[Step]
    buffers: list[Buffer]
    """All but the weights."""
    arena_bytes: int
    peak_bytes: int

    def with_bodies(self) -> Iterator[Plan]:
        yield self
        for step in self.steps:
            for body in step.bodies:
                yield from body.with_bodies()


@dataclass(frozen=True)
class Report:
    model: str
    cpu: str
    inputs: dict[str, str]
    """Each one's type and shape."""
    notes: list[str]
    partitions: list[Partition]
    plan: Plan
    weight_bytes: int
    declined_rewrites: dict[str, list[str]]
    """The nodes, by rule and reason."""
    guards: dict[str, list[str]]
    """The nodes or inputs that assume each condition."""
    host_steps: list[str]
