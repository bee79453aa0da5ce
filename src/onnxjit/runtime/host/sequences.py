"""Sequences whose length only a run can tell. Each is a box that holds a `Sequence`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.host.boxes import Box, box, box_list


class _Stretch(Sequence[Any]):
    """A part of a list that only grows, and that other sequences share.

    A run keeps every sequence that it makes, so copies would take quadratic memory in a loop.
    """

    def __init__(self, shared: list[Any], places: range) -> None:
        self.shared, self.places = shared, places

    @staticmethod
    def of(items: Sequence[Any]) -> _Stretch:
        return items if isinstance(items, _Stretch) else _Stretch(list(items), range(len(items)))

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Any]:
        return map(self.shared.__getitem__, self.places)

    def __getitem__(self, position: Any) -> Any:
        return self.shared[self.places[position]]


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
    if isinstance(items, _Stretch) and index == len(items):
        start, stop = items.places.start, items.places.stop
        items.shared.append(array)
        if items.shared[stop] is array:  # or else another sequence has taken that place
            return box(_Stretch(items.shared, range(start, stop + 1)))
    copy = list(items)
    copy.insert(index, array)
    return box(_Stretch.of(copy))


def erase(sequence: Box, position: NDArray[Any]) -> Box:
    items = _Stretch.of(sequence.item())
    index = checked_position(position.item(), len(items))
    if index in (0, len(items) - 1):
        return box(_Stretch(items.shared, items.places[1:] if index == 0 else items.places[:-1]))
    return box([item for number, item in enumerate(items) if number != index])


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
