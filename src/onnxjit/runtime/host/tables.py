"""Maps, and looking strings up in tables."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.host.boxes import Box, box

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "TO_FLOAT": float,
    "TO_INT64": int,
    "TO_STRING": lambda value: value if isinstance(value, str) else f"{value:f}",
}


def look_up(texts: NDArray[Any], *, keys: Sequence[str], values: NDArray[Any]) -> NDArray[Any]:
    """The value of each text, or 0. `keys` are sorted."""

    def value_of(text: str) -> Any:
        at = bisect.bisect_left(keys, text)
        return values[at] if at < len(keys) and keys[at] == text else 0

    return np.fromiter(map(value_of, texts.flat), values.dtype, texts.size).reshape(texts.shape)


def zip_rows(rows: NDArray[Any], *, labels: Sequence[int | str]) -> Box:
    return box(list(map(dict, map(zip, itertools.repeat(labels), rows.tolist()))))


def vectorize(mapping: Box, *, vocabulary: Sequence[int | str], absent: object) -> list[list[Any]]:
    entries = mapping.item()
    return [[entries.get(word, absent) for word in vocabulary]]


def cast_map(mapping: Box, *, to: str, length: int | None) -> list[list[Any]]:
    """The values in the order of their keys; with a `length`, each at the position of its key."""
    entries, absent = mapping.item(), "0.f" if to == "TO_STRING" else 0
    if length is not None and min(entries, default=0) < 0:
        raise errors.InvalidArgument(f"the key {min(entries)} cannot be a position")
    keys = sorted(entries) if length is None else range(length)
    try:
        return [[_CONVERSIONS[to](entries[key]) if key in entries else absent for key in keys]]
    except (ValueError, OverflowError) as failure:
        raise errors.InvalidArgument(f"cannot cast a value of the map: {failure}") from None
