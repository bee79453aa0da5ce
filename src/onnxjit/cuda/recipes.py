"""What a step enqueues, once its sizes are known."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import cast

from onnxjit import dims
from onnxjit.cuda.launchable import Measure
from onnxjit.dims import Symbol
from onnxjit.kernels.nest import Nest
from onnxjit.runtime.cuda import ALIGNMENT

type Call = Callable[[Sequence[int], int], None]
"""Enqueues work, given a word for each slot, and a stream."""


class Scratch(IntEnum):
    """Memory that a step has to itself. These slots count from the end of its words."""

    LEFT = -5
    RIGHT = -4
    TOTALS = -3
    TABLE = -2
    WORKSPACE = -1


@dataclass
class Recipe:
    parts: list[Nest | Call] = field(default_factory=list)
    """A nest still needs a layout, which makes a call of it."""
    scratch: dict[Scratch, int] = field(default_factory=dict)
    """In bytes."""

    @property
    def scratch_offsets(self) -> list[int]:
        """Where each slot starts, and then where all end."""
        sizes = (aligned(self.scratch.get(slot, 0)) for slot in Scratch)
        return list(itertools.accumulate(sizes, initial=0))


def aligned(size: int) -> int:
    return dims.round_up(size, ALIGNMENT)


def measuring(values: Mapping[Symbol, int]) -> Measure:
    return cache(lambda size: cast(int, dims.substitute(size, values)))
