"""The values at the edge of a divided model's program, which may lie on a GPU."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit.runtime.devices import AnyArray, CudaArray
from onnxjit.runtime.host.boxes import box
from onnxjit.runtime.program import Purpose
from onnxjit.runtime.variant import Feed


@dataclass(frozen=True, eq=False)
class OpenPurpose(Purpose):
    """Its program takes what it uploads in boxes, and gives what a GPU computed in boxes."""

    boxed: Mapping[str, str]
    """The input that each further parameter holds, wherever that lies."""
    outlined: frozenset[str]
    """The inputs of which the CPU needs only the sizes. It gets them after a size of 0."""

    def arguments(self, feed: Feed) -> dict[str, NDArray[Any]]:
        outlines = {name: np.empty((0, *feed[name].shape), bool) for name in self.outlined}
        boxes = {parameter: box(feed[name]) for parameter, name in self.boxed.items()}
        return super().arguments({**feed, **outlines}) | boxes

    def outputs(self, results: Sequence[NDArray[Any]], on_gpu: Container[int] = ()) -> list[Any]:
        return [
            _finished(result.item(), stays=position in on_gpu) if result.dtype == object else result
            for position, result in enumerate(results)
        ]


def _finished(array: CudaArray, *, stays: bool) -> AnyArray:
    if not stays:
        return array.block.device.download(array)
    array.block.device.synchronize()
    return array
