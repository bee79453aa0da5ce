"""Running a large batch a few samples at a time, so that what one step writes is still in the
cache for the next, and the arena does not grow with the batch.

A whole program takes its parts one after another, on all threads. A `Parts` step deals them out.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.kernels.base import THREADS
from onnxjit.lower.steps import Home, Launch, Parts, Procedure, Repeat, Step, with_nested

_CACHED_BYTES_PER_THREAD = 4 << 20
# Of the weights that each trip of a loop reads.
_SHORT_TRIP_BYTES, _NEAR_BYTES, _FAR_BYTES = 32 << 10, 256 << 10, 2 << 20
_ROWS_TO_HIDE_WEIGHTS = 8
_USUAL_ROWS, _MOST_ROWS = 24, 144


def in_one_part(procedure: Procedure, sizes: Mapping[Symbol, int]) -> dict[Symbol, int]:
    """The sizes at which the steps run. Symbols that are not given take typical values."""
    steps = (inner for step in procedure.steps for inner in with_nested(step))
    parts = {step.rows: division_of(step).first_rows for step in steps if isinstance(step, Parts)}
    if procedure.batch is not None:
        parts[procedure.batch] = samples_at_once(procedure.steps, procedure.batch)
    measured = {rows: max(dims.typical(dims.substitute(n, sizes)), 0) for rows, n in parts.items()}
    return {**sizes, **measured}


def samples_at_once(steps: Sequence[Step], batch: Symbol) -> Size:
    """The size of each part. The last may be smaller."""
    return dims.ceildiv(batch, dims.maximum(batch // _fitting(steps, batch), 1))


def _fitting(steps: Sequence[Step], batch: Symbol) -> Size:
    """As many as fit in the cache; but enough that their data outweighs the weights read again."""
    moved = [step.nbytes for step in steps if isinstance(step, Launch)]
    none, one = ([dims.substitute(size, {batch: count}) for size in moved] for count in (0, 1))
    own = [total - weights for total, weights in zip(one, none, strict=True)]
    largest = max(own, key=dims.typical, default=0)
    fitting = _CACHED_BYTES_PER_THREAD * THREADS // dims.maximum(largest, 1)
    return dims.maximum(fitting, sum(none) // dims.maximum(sum(own), 1) + 1)


class Division(NamedTuple):
    """Rows are cut into full parts, and the rest into at most one more for each thread."""

    crew: Size
    full_parts: Size
    full_rows: Size
    last_rows: Size
    """All the rows, if they are not divided."""

    @property
    def first_rows(self) -> Size:
        return dims.choose(dims.at_most(1, self.full_parts), self.full_rows, self.last_rows)


def division_of(step: Parts) -> Division:
    """Threads that share each trip of a loop wait for each other, and trade their results.

    Those with rows of their own need not, but each of them reads all the weights in every trip.
    """
    rows, (least, full_rows) = step.all_rows, _rows_in_a_part(step)
    enough_for = dims.clamp(rows // least, 1, THREADS)
    is_divided = dims.at_most(dims.minimum(least, THREADS), enough_for)
    crew = dims.choose(is_divided, enough_for, 1)
    # A last round of very few rows would take nearly as long as a full one.
    rounds = is_divided * dims.maximum((rows // crew - full_rows // 2) // full_rows, 0)
    rest = rows - rounds * crew * full_rows
    return Division(crew, rounds * crew, full_rows, dims.ceildiv(rest, crew))


def _rows_in_a_part(step: Parts) -> tuple[int, int]:
    """The least that are worth a thread, and the best number."""
    loops = [inner.body.steps for inner in step.body.steps if isinstance(inner, Repeat)]
    buffers = {buffer for steps in loops for inner in steps for buffer in inner.buffers}
    weights = sum(dims.typical(b.nbytes) for b in buffers if b.home is Home.WEIGHT) or 1
    least = max(len(loops), 1) * math.ceil(weights / _NEAR_BYTES)
    # Far weights need more rows to pay for them, and so does a short trip.
    factor = max(math.ceil(weights / _FAR_BYTES), _SHORT_TRIP_BYTES // weights)
    return min(least, _ROWS_TO_HIDE_WEIGHTS), min(_USUAL_ROWS * factor, _MOST_ROWS)
