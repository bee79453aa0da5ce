"""The caller's own arrays for outputs: checking them, and choosing those to write in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.devices import AnyArray, CudaArray
from onnxjit.runtime.feeds import OutputForm
from onnxjit.runtime.program import Program
from onnxjit.runtime.signature import NodeArg
from onnxjit.runtime.variant import Feed

type Destinations = Mapping[int, AnyArray]
type Offers = Mapping[int, tuple[NDArray[Any], bool]]
"""For some of a program's outputs: an array of its dtype and rank, and whether to write there.

Unless all of them turn out to have the right sizes, the run writes to none.
"""


def check(into: Destinations, outputs: Sequence[NodeArg]) -> None:
    """All that can be said before the run."""
    for position, array in into.items():
        if position not in range(len(outputs)):
            raise errors.InvalidArgument(
                f"there is no output at position {position}: the model has {len(outputs)}"
            )
        if not isinstance(array, np.ndarray | CudaArray):
            raise _refusal(outputs[position], f"is a {type(array).__name__}, not an array")
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise _refusal(outputs[position], "is read-only")


def offers(into: Destinations, feed: Feed, program: Program, forms: Sequence[OutputForm]) -> Offers:
    """Empty if only the finished run can tell whether every array fits, since all or none do."""
    sources = [
        array
        for value in feed.values()
        for array in (value if isinstance(value, list) else [value])
        if isinstance(array, np.ndarray)
    ]
    offered, arrays = {}, {n: array for n, array in into.items() if isinstance(array, np.ndarray)}
    if len(arrays) < len(into):
        return {}
    for position, array in arrays.items():
        if forms[position] != "tensor":
            return {}
        number = program.endings[sum(map(_result_count, forms[:position]))]
        assert isinstance(number, int)
        port = program.outputs[number]
        if port.is_late or (port.dtype, port.rank) != (array.dtype, array.ndim):
            return {}
        others = [*sources, *(other for n, other in arrays.items() if n != position)]
        is_plain = array.flags.c_contiguous and array.flags.aligned and array.dtype != object
        offered[number] = array, is_plain and not any(np.may_share_memory(array, o) for o in others)
    return offered


def deliver(results: list[Any], into: Destinations, outputs: Sequence[NodeArg]) -> None:
    """Copy what was not written in place, and put the caller's arrays among the results."""
    for position, array in into.items():
        result = results[position]
        if not isinstance(result, np.ndarray | CudaArray):
            raise _refusal(outputs[position], "cannot be used, because the output is no tensor")
        if (array.dtype, array.shape) != (result.dtype, result.shape):
            raise _refusal(
                outputs[position],
                f"is {array.dtype}{list(array.shape)}, but the output is"
                f" {result.dtype}{list(result.shape)}",
            )
    for position, array in into.items():
        if results[position] is not array:
            array[...] = results[position]
            results[position] = array


def _result_count(form: OutputForm) -> int:
    return form if isinstance(form, int) else int(form != "absent")


def _refusal(output: NodeArg, problem: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(f"the destination of the output {output.name!r} {problem}")
