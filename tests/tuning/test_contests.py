"""The mechanism, on a made-up device whose timer reads from a script."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from onnxjit.tuning import DEFAULT, Tunable, Tuner, hold_contest


class Scripted:
    def __init__(self, answer, *seconds, log=None):
        self._answer, self._seconds = np.asarray(answer), itertools.cycle(seconds)
        self.log = [] if log is None else log

    def answer(self):
        return [self._answer]

    def seconds(self):
        self.log.append(self)
        return next(self._seconds)


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [1.0], [1, 2]], ids=str)
def test_a_wrong_candidate_is_never_timed(wrong):
    trials = {
        "old": Scripted([1.0, 2.0], 9),
        "wrong": Scripted(wrong, 1),
        "new": Scripted([1.0, 2.00001], 8),
    }
    winner, entries = hold_contest(trials)
    assert (winner, entries["wrong"].is_right, trials["wrong"].log) == ("new", False, [])


@pytest.mark.parametrize(
    ("seconds", "wins"),
    [((9,), True), ((9.9,), False), ((9, 9, 11), False), ((9,) * 7 + (50,), True)],
)
def test_a_winner_must_beat_the_noise(seconds, wins):
    winner, _ = hold_contest({"old": Scripted(0, 10), "new": Scripted(0, *seconds)})
    assert winner == ("new" if wins else "old")


def test_trials_take_turns_and_the_hopeless_drop_out():
    log = []
    old, close, slow = (Scripted(0, seconds, log=log) for seconds in (10, 10.5, 30))
    hold_contest({"old": old, "close": close, "slow": slow})
    assert all(set(log[start : start + 3]) == {old, close, slow} for start in (0, 3, 6))
    assert set(log[9:]) == {old, close}


@dataclass
class Times:
    """A candidate needs no base class."""

    factor: int

    def __call__(self, n):
        return n * self.factor


DOUBLE = Tunable(
    "Double",
    signature=lambda n: "even" if n % 2 == 0 else "odd",
    default=lambda n: n + n,
    candidates={
        "shift": lambda n: n << 1 if n % 2 == 0 else None,
        "times": Times(2),
        "wrong": Times(3),
    },
)
COSTS = {DEFAULT: 4, "times": 3, "shift": 2, "wrong": 1}


def bench(n, candidates):
    answers = {name: candidate(n) for name, candidate in candidates.items()}
    return {name: Scripted(x, COSTS[name]) for name, x in answers.items() if x is not None}


def test_each_signature_is_tuned_once():
    reports = []
    tuner = Tuner(bench=bench, report=lambda *report: reports.append(report[:3]))
    assert [tuner(DOUBLE, n) for n in (2, 3, 4, 5)] == [4, 6, 8, 10]
    assert reports == [("Double", "even", "shift"), ("Double", "odd", "times")]
    assert tuner.winners == {"Double": {"even": "shift", "odd": "times"}}


def test_stored_winners_are_used_unless_they_decline():
    tuner = Tuner({"Double": {"even": "wrong", "odd": "shift"}})
    assert [tuner(DOUBLE, n) for n in (2, 3)] == [6, 6]
