"""What a session is asked to do about tuning."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxjit import errors
from onnxjit.tuning.contest import Entry
from onnxjit.tuning.tuner import Winners

_SWITCHES = {"1": True, "true": True, "0": False, "false": False}
OPTIONS = "tunable_op_enable", "tunable_op_tuning_enable", "tunable_op_max_tuning_duration_ms"


@dataclass(frozen=True)
class Settings:
    winners: Winners = field(default_factory=dict)
    uses_winners: bool = True
    tunes: bool = False
    seconds_each: float = 0.05
    """For each candidate of each kernel; 0 sets no limit."""
    seconds_in_all: float = math.inf

    @staticmethod
    def of(options: Mapping[str, object]) -> Settings:
        """From a provider's options."""
        uses_winners, tunes = (
            _switch(options, OPTIONS[0], True),
            _switch(options, OPTIONS[1], False),
        )
        milliseconds = str(options.get(OPTIONS[2], round(1000 * Settings.seconds_each)))
        if not milliseconds.isdecimal():
            raise errors.InvalidArgument(
                f"{OPTIONS[2]} must be a whole number, not {milliseconds!r}"
            )
        return Settings({}, uses_winners, uses_winners and tunes, int(milliseconds) / 1000)


class Observer:
    """Is told how tuning goes. This one ignores it."""

    def begin(self, kernels: int) -> None:
        pass

    def contest(
        self, operation: str, signature: str, winner: str, entries: Mapping[str, Entry]
    ) -> None:
        pass

    def end(self, seconds_before: float, seconds_after: float) -> None:
        pass


def _switch(options: Mapping[str, object], key: str, default: bool) -> bool:
    value = str(options.get(key, default)).lower()
    if value not in _SWITCHES:
        raise errors.InvalidArgument(f"{key} must be 0 or 1, not {options[key]!r}")
    return _SWITCHES[value]
