"""Choosing among ways to do one operation by trying them. Nothing here knows of any device."""

from onnxjit.tuning.contest import Entry, Trial, hold_contest
from onnxjit.tuning.tuner import DEFAULT, Tunable, Tuner, Winners

__all__ = ["DEFAULT", "Entry", "Trial", "Tunable", "Tuner", "Winners", "hold_contest"]
