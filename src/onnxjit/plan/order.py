"""Choosing an order for the steps in which fewer bytes are alive at once."""

import itertools
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence

from onnxjit import dims
from onnxjit.lower.steps import Buffer, Home, Step
from onnxjit.plan.accesses import prerequisites

_LEAST_GAIN = 0.05
"""In the model's own order a step mostly reads what was just written, and is still in the cache."""


def thrifty_order(
    steps: Sequence[Step], *, needed_later: Container[Buffer], provided: Container[Buffer]
) -> list[Step]:
    """The model's order, unless another has a clearly lower peak at typical sizes."""
    needs = prerequisites(steps)
    uses = [
        {b for b in step.buffers if b.home is Home.ARENA and b not in provided} for step in steps
    ]
    own, lazy = range(len(steps)), _on_demand(needs)
    orders = [own, lazy, *(_freeing_first(o, needs, uses, needed_later) for o in (own, lazy))]
    peaks = [_peak([uses[number] for number in order], needed_later) for order in orders]
    good_enough = min(peaks) / (1 - _LEAST_GAIN)
    best = next(order for order, peak in zip(orders, peaks, strict=True) if peak <= good_enough)
    return [steps[number] for number in best]


def _on_demand(needs: Sequence[Collection[int]]) -> list[int]:
    """Each step as late as can be. Of a step's sources, the longest in the making comes first."""
    depths: list[int] = []
    for sources in needs:
        depths.append(1 + max((depths[source] for source in sources), default=0))
    needed = set(itertools.chain(*needs))
    pending = [number for number in reversed(range(len(needs))) if number not in needed]
    done: dict[int, None] = {}
    while pending:
        if missing := [source for source in needs[pending[-1]] if source not in done]:
            pending += sorted(missing, key=lambda source: (depths[source], -source))
        else:
            done[pending.pop()] = None
    return list(done)


def _freeing_first(
    order: Iterable[int],
    needs: Sequence[Collection[int]],
    uses: Sequence[Collection[Buffer]],
    needed_later: Container[Buffer],
) -> list[int]:
    """`order`, but a step that frees more than it takes runs as soon as its sources are there."""
    followers: list[list[int]] = [[] for _ in needs]
    for number, sources in enumerate(needs):
        for source in sources:
            followers[source].append(number)
    missing, uses_left = list(map(len, needs)), Counter(itertools.chain(*uses))
    born: set[Buffer] = set()
    done: dict[int, None] = {}

    def frees_memory(number: int) -> bool:
        dying = (b for b in uses[number] if uses_left[b] == 1 and b not in needed_later)
        return _bytes(dying) > _bytes(b for b in uses[number] if b not in born)

    for due in order:
        pending = [] if due in done else [due]
        while pending:
            number = pending.pop()
            done[number] = None
            born.update(uses[number])
            uses_left.subtract(uses[number])
            for follower in reversed(followers[number]):
                missing[follower] -= 1
                if not missing[follower] and frees_memory(follower):
                    pending.append(follower)
    return list(done)


def _peak(uses: Sequence[set[Buffer]], needed_later: Container[Buffer]) -> int:
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    born: set[Buffer] = set()
    alive = peak = 0
    for number, buffers in enumerate(uses):
        alive += _bytes(buffers - born)
        born |= buffers
        peak = max(peak, alive)
        alive -= _bytes(b for b in buffers if last_use[b] == number and b not in needed_later)
    return peak


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum(dims.typical(buffer.nbytes) for buffer in buffers)
