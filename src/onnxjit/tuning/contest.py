"""Finding the fastest of several trials that give the right answer."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 31
_HOPELESS = 1.15
"""After a few rounds, a trial that takes this many times as long as the best is dropped."""
_LEAST_GAIN = 0.02
_FLOAT_TOLERANCE = 1e-4


class Trial(Protocol):
    """A candidate that is set up on scratch buffers, with its provider's own timer."""

    def answer(self) -> Sequence[NDArray[Any]]: ...

    def seconds(self) -> float: ...


@dataclass
class Entry:
    """How a candidate did."""

    is_right: bool
    times: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def hold_contest(
    trials: Mapping[str, Trial], seconds_each: float | None = None
) -> tuple[str, dict[str, Entry]]:
    """The winner, and how each did. The first trial defends its place, and defines the answer."""
    holder, *_ = trials
    expected = trials[holder].answer()
    entries = {
        name: Entry(name == holder or _agree(t.answer(), expected)) for name, t in trials.items()
    }
    running = [name for name, entry in entries.items() if entry.is_right]
    deadline = time.monotonic() + (seconds_each or float("inf")) * len(running)
    for done in range(1, _MOST_ROUNDS + 1):
        # Taking turns lets a disturbance hit all alike; rotating, no trial always follows another.
        for name in np.roll(running, done).tolist():
            entries[name].times.append(trials[name].seconds())
        if done >= 3:
            best = min(entries[name].seconds for name in running)
            running = [n for n in running if n == holder or entries[n].seconds < _HOPELESS * best]
        if len(running) == 1 or (done >= _FEWEST_ROUNDS and time.monotonic() > deadline):
            break
    clear = [name for name in running if _beats(entries[name].times, entries[holder].times)]
    return min(clear, key=lambda name: entries[name].seconds, default=holder), entries


def _beats(challenger: Sequence[float], holder: Sequence[float]) -> bool:
    """By a margin in the typical round, and in three rounds out of four at all."""
    ratios = np.divide(challenger, np.maximum(holder, 1e-12))
    return bool(np.median(ratios) < 1 - _LEAST_GAIN and np.quantile(ratios, 0.75) < 1)


def _agree(got: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> bool:
    return len(got) == len(expected) and all(map(_is_close, got, expected, strict=True))


def _is_close(got: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Sums in another order round differently, which can also tip a quantized code over."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind == "f":
        tolerance = max(_FLOAT_TOLERANCE, 4 * float(np.finfo(expected.dtype).eps))
        slack = tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        return np.allclose(got, expected, 0, slack, equal_nan=True)
    if expected.dtype.kind in "iu" and expected.itemsize == 1:
        return np.allclose(got, expected, 0, 1)
    return np.array_equal(got, expected)
