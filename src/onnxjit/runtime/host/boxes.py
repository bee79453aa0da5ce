"""Boxes: the object scalars in which sequences, maps and optional values travel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def box(value: object) -> NDArray[Any]:
    """An array of rank 0 that holds `value` as it is; `.item()` takes it out again."""
    array = np.empty((), object)
    array[()] = value
    return array
