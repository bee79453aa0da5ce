"""Running independent loops at the same time, as the two directions of a recurrent layer can.

A loop's steps are often too small to divide among threads, but a whole loop is not.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxjit.lower.steps import Launch, Repeat, Step, Streams


def overlap_loops(steps: Sequence[Step]) -> list[Step]:
    """Hold each loop back until a step needs its results, and start those held back together."""
    ordered: list[Step] = []
    held: list[Repeat] = []

    def release() -> None:
        ordered.extend([Streams(tuple(held))] if len(held) > 1 else held)
        held.clear()

    for step in steps:
        awaited = {result.buffer for loop in held for result in loop.results}
        if not awaited.isdisjoint(step.buffers):
            release()
        if isinstance(step, Repeat) and _needs_only_its_own_words(step):
            held.append(step)
        else:
            ordered.append(step)
    release()
    return ordered


def _needs_only_its_own_words(loop: Repeat) -> bool:
    return not loop.defines and all(isinstance(step, Launch) for step in loop.body.steps)
