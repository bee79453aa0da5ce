"""Boxes: the object scalars in which sequences, maps and optional values travel.

What is in a box is never changed, so boxes may share arrays.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors

type Box = NDArray[Any]


def box(value: object) -> Box:
    """An array of rank 0 that holds `value` as it is; `.item()` takes it out again."""
    array = np.empty((), object)
    array[()] = value
    return array


def empty_box() -> Box:
    return box(None)


def box_list(*arrays: NDArray[Any]) -> Box:
    return box(list(arrays))


def is_filled(optional: Box) -> bool:
    return optional.item() is not None


def filled(optional: Box) -> Box:
    if not is_filled(optional):
        raise errors.InvalidArgument("the optional value is absent")
    return optional


def unbox_array(optional: Box) -> Any:
    return filled(optional).item()
