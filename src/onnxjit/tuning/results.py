"""Tuning results as users store them: ONNX Runtime's JSON shape, with winners by name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from onnxjit import errors
from onnxjit.tuning.tuner import DEFAULT, Winners

_VERSION = {"ONNXJIT_TUNING_FORMAT": "1"}


@dataclass(frozen=True)
class Format:
    """What the results of one provider on one kind of device look like."""

    provider: str
    device: Mapping[str, str]
    candidates: Mapping[str, Collection[str]]
    """By operation."""

    def write(self, winners: Winners) -> dict[str, Any]:
        results = {operation: dict(named) for operation, named in winners.items()}
        return {"ep": self.provider, "validators": {**_VERSION, **self.device}, "results": results}

    def read(self, stored: Any) -> Winners:
        """The winners, or an error that says why none of them is to be used."""
        match stored:
            case {"ep": provider, "validators": dict(validators), "results": dict(results)}:
                pass
            case _:
                raise _unusable('each must be a dict with "ep", "validators" and "results"')
        if provider != self.provider:
            raise _unusable(f"they are for {provider!r}, not {self.provider!r}")
        for key, own in {**_VERSION, **self.device}.items():
            if validators.get(key) != own:
                raise _unusable(f"their {key} is {validators.get(key)!r}, but here it is {own!r}")
        for operation, named in results.items():
            if operation not in self.candidates or not isinstance(named, Mapping):
                raise _unusable(f"{operation!r} is not a tunable operation with winners")
            for name in named.values():
                if name not in (DEFAULT, *self.candidates[operation]):
                    raise _unusable(f"{operation} has no candidate {name!r}")
        return {operation: dict(named) for operation, named in results.items()}


def merged(*winners: Winners) -> Winners:
    """Where several have a winner, the first one's stands."""
    result: Winners = {}
    for each in winners:
        for operation, named in each.items():
            result[operation] = named | result.get(operation, {})
    return result


def _unusable(reason: str) -> errors.Error:
    return errors.InvalidArgument(f"these tuning results were not applied: {reason}")
