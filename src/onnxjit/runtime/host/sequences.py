"""Sequences whose length only a run can tell. Each is a box that holds a `Sequence`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.host.boxes import Box, box, box_list


class _Prefix(Sequence[Any]):
    """The start of a list that only grows, and that longer sequences share.

    A run keeps every sequence that it makes, so copies would take quadratic memory in a loop.
    """

    def __init__(self, shared: list[Any], length: int) -> None:
        self.shared, self._length = shared, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.shared, self._length)

    def __getitem__(self, position: Any) -> Any:
        return self.shared[range(self._length)[position]]


def checked_position(position: int, length: int, *, inserting: bool = False) -> int:
    if not -length <= position < length + inserting:
        raise errors.InvalidArgument(
            f"position {position} is out of range for a sequence of length {length}"
        )
    return position + length if position < 0 else position


def length(sequence: Box) -> int:
    return len(sequence.item())


def at(sequence: Box, position: NDArray[Any]) -> Any:
    items = sequence.item()
    return items[checked_position(position.item(), len(items))]


def insert(sequence: Box, array: NDArray[Any], position: NDArray[Any] | None = None) -> Box:
    items = sequence.item()
    wanted = len(items) if position is None else position.item()
    index = checked_position(wanted, len(items), inserting=True)
    if isinstance(items, _Prefix) and index == len(items):
        items.shared.append(array)
        if items.shared[index] is array:  # or else another sequence has taken that place
            return box(_Prefix(items.shared, index + 1))
    copy = list(items)
    copy.insert(index, array)
    return box(_Prefix(copy, len(copy)))


def erase(sequence: Box, position: NDArray[Any]) -> Box:
    items = list(sequence.item())
    del items[checked_position(position.item(), len(items))]
    return box(items)


def join(sequence: Box, *, axis: int, new_axis: bool) -> NDArray[Any]:
    items = list(sequence.item())
    try:
        return np.stack(items, axis) if new_axis else np.concatenate(items, axis)
    except ValueError:
        shapes = [list(item.shape) for item in items]
        raise errors.Fail(f"cannot join tensors of the shapes {shapes} on axis {axis}") from None


def split(array: NDArray[Any], lengths: NDArray[Any], *, axis: int, keepdims: bool) -> Box:
    """`lengths` has the length of every part, or is a scalar that stands for all but the last."""
    size = array.shape[axis]
    if lengths.ndim == 0 and lengths > 0:
        starts = np.arange(0, size, int(lengths))
    elif lengths.ndim == 1 and ((lengths >= 0) & (lengths <= size)).all() and lengths.sum() == size:
        starts = np.cumsum(lengths) - lengths
    else:
        raise errors.Fail(f"cannot split an axis of size {size} by {lengths.tolist()}")
    parts = np.split(array, starts, axis)[1:]
    return box_list(*(part if keepdims else part.squeeze(axis) for part in parts))
