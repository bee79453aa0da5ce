"""What a session's configuration entries ask of tuning on the CPU."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from onnxjit import errors
from onnxjit.environment import CPU_PROVIDER, providers_before_cpu
from onnxjit.options import provider_entry
from onnxjit.tuning.cpu import CHOICES
from onnxjit.tuning.results import Format, merged
from onnxjit.tuning.tuner import Winners

RESULTS_ENTRY = "onnxjit.tuning_results"
"""Its value is JSON, as is that of a model's metadata under `METADATA_KEY`."""
METADATA_KEY = "tuning_results"

_SWITCHES = {"1": True, "true": True, "0": False, "false": False}
_DEFAULTS = {
    "tunable_op_enable": "1",
    "tunable_op_tuning_enable": "0",
    "tunable_op_max_tuning_duration_ms": "50",
}


@dataclass(frozen=True)
class Settings:
    uses_winners: bool
    tunes: bool
    seconds_each: float
    """For each candidate of each kernel; 0 sets no limit."""

    @staticmethod
    def of(entries: Mapping[str, str]) -> Settings:
        options = {
            key: entries.get(provider_entry(CPU_PROVIDER, key), value)
            for key, value in _DEFAULTS.items()
        }
        *switches, (duration, milliseconds) = options.items()
        for key, value in switches:
            if value.lower() not in _SWITCHES:
                raise errors.InvalidArgument(f"{key} must be 0 or 1, not {value!r}")
        if not milliseconds.isdecimal():
            raise errors.InvalidArgument(f"{duration} must be a whole number, not {milliseconds!r}")
        uses_winners, tunes = (_SWITCHES[value.lower()] for _, value in switches)
        return Settings(uses_winners, uses_winners and tunes, int(milliseconds) / 1000)


def format_for(cpu: str) -> Format:
    return Format(CPU_PROVIDER, {"CPU": cpu}, CHOICES)


def winners_among(results: Iterable[Any], cpu: str, *, is_strict: bool = False) -> Winners:
    """Results that do not fit are reported: with a warning, or strictly with an error."""
    found = []
    for stored in results:
        with _reporting_misfits(is_strict=is_strict):
            found.append(format_for(cpu).read(stored))
    return merged(*found)


class TunedProvider(Protocol):
    def add_tuning_results(self, results: Any, /) -> None: ...


def hand_out(
    results: Iterable[Any], providers: Mapping[str, TunedProvider], *, is_strict: bool = False
) -> None:
    """Each provider gets its own. The others are left for the CPU."""
    for stored in results:
        if provider := providers.get(provider_of(stored)):
            with _reporting_misfits(is_strict=is_strict):
                provider.add_tuning_results(stored)


@contextmanager
def _reporting_misfits(*, is_strict: bool = False) -> Iterator[None]:
    try:
        yield
    except errors.InvalidArgument as problem:
        if is_strict:
            raise
        warnings.warn(str(problem), UserWarning, stacklevel=3)


def provider_of(stored: Any) -> str:
    return str(stored.get("ep")) if isinstance(stored, dict) else ""


def parse_results(text: str) -> list[Any]:
    """What is no JSON list comes back as one item, which no format will take."""
    try:
        results = json.loads(text)
    except ValueError, RecursionError:
        return [text]
    return results if isinstance(results, list) else [results]


def stored_results(entries: Mapping[str, str], metadata: Mapping[str, str]) -> list[Any]:
    """Those that a session's config entries give, and then those that its model holds."""
    texts = filter(None, (entries.get(RESULTS_ENTRY), metadata.get(METADATA_KEY)))
    return [results for text in texts for results in parse_results(text)]


def winners_for(cpu: str, entries: Mapping[str, str], metadata: Mapping[str, str]) -> Winners:
    if not Settings.of(entries).uses_winners:
        return {}
    others = providers_before_cpu(entries)
    stored = stored_results(entries, metadata)
    return winners_among((each for each in stored if provider_of(each) not in others), cpu)
