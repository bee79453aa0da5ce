"""Running the steps of a program that are Python functions."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.context import native_dtype
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.handles import Handles
from onnxjit.runtime.program import HostStep, Port


class HostSteps:
    """Serves the calls that native code makes from one frame."""

    def __init__(self, steps: Sequence[HostStep], frame: NDArray[np.int64]) -> None:
        self.handles = Handles()
        self._steps, self._frame = steps, frame
        self._results: dict[Port, NDArray[Any]] = {}
        frame[Frame.HOST_STEPS] = id(self)

    def forget(self) -> None:
        """Let go of all that a finished run made."""
        self.handles, self._results = Handles(), {}

    def __call__(self, number: int) -> None:
        step = self._steps[number]
        try:
            returned = step.function(*map(self._read, step.sources), **step.keywords)
            results = returned if isinstance(returned, tuple) else (returned,)
            for port, result in zip(step.results, results, strict=True):
                self._write(port, np.asarray(result, port.dtype, order="C"))
        except Exception as failure:
            raise blamed_on(step.origin, failure) from failure

    def _read(self, port: Port) -> NDArray[Any]:
        """A copy, since the function may keep or change what it is given."""
        address, *shape = self._frame[port.word : port.word + 1 + port.rank].tolist()
        array = np.empty(shape, native_dtype(port))
        ctypes.memmove(array.ctypes.data, address, math.prod(shape) * array.itemsize)
        return self.handles.decode(array) if port.dtype == object else array

    def _write(self, port: Port, array: NDArray[Any]) -> None:
        if array.ndim != port.rank:
            raise errors.Fail(f"expected a result of rank {port.rank}, but got {array.shape}")
        array = self._results[port] = self.handles.encode(array) if port.dtype == object else array
        self._frame[port.word : port.word + 1 + port.rank] = (array.ctypes.data, *array.shape)


def blamed_on(origin: str, failure: Exception) -> errors.Error:
    kind = type(failure) if isinstance(failure, errors.Error) else errors.Fail
    return kind(f"{origin}: {failure}")
