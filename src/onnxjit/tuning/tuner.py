"""Tunable operations, and what decides among their candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxjit.tuning.contest import Entry, Trial, hold_contest

DEFAULT = "default"

type Winners = dict[str, dict[str, str]]
"""Candidates' names, by the operation's name and then by the signature of its parameters."""
type Bench = Callable[[Any, Mapping[str, Callable[[Any], Any]]], Mapping[str, Trial]]
"""Sets up a trial of each candidate that takes these parameters, the default first; or none."""


@dataclass(frozen=True)
class Tunable[P, R]:
    name: str
    signature: Callable[[P], str]
    """Parameters with equal signatures share a winner."""
    default: Callable[[P], R]
    candidates: Mapping[str, Callable[[P], R | None]]
    """Each may decline the parameters, by returning None."""


@dataclass
class Tuner:
    """Uses the winners that it has. With a `bench`, it finds those that it lacks."""

    winners: Winners = field(default_factory=dict)
    bench: Bench | None = None
    seconds_each: float | None = None
    """About how long each candidate may be timed."""
    report: Callable[[str, str, str, Mapping[str, Entry]], None] | None = None
    """Is told the operation, the signature, the winner and the entries of each contest."""

    def __call__[P, R](self, operation: Tunable[P, R], parameters: P) -> R:
        if self.bench is None and operation.name not in self.winners:
            return operation.default(parameters)
        signature = operation.signature(parameters)
        if signature not in self.winners.get(operation.name, {}):
            self._tune(operation, parameters, signature)
        winner = operation.candidates.get(self.winners.get(operation.name, {}).get(signature, ""))
        result = winner(parameters) if winner else None
        return operation.default(parameters) if result is None else result

    def _tune[P, R](self, operation: Tunable[P, R], parameters: P, signature: str) -> None:
        candidates = {DEFAULT: operation.default, **operation.candidates}
        if trials := self.bench and self.bench(parameters, candidates):
            winner, entries = hold_contest(trials, self.seconds_each)
            self.winners.setdefault(operation.name, {})[signature] = winner
            if self.report:
                self.report(operation.name, signature, winner, entries)
