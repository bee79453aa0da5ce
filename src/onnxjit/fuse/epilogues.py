"""Finding the pointwise work that a contraction can do before it stores its result."""

from collections.abc import Container
from typing import NamedTuple

from onnxjit.fuse.graph import Graph, typical_size
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.movement import Rearrangement
from onnxjit.tensor.pointwise import Pointwise

_LONGEST_EPILOGUE = 48
_LONGEST_WIDENING = 5
_FEW_COLUMNS = 4
_FEW_ELEMENTS = 4096


class Epilogue(NamedTuple):
    members: list[Tensor]
    """From the contraction to the end, in order."""
    reason: str
    """Why it goes no further."""


def find_epilogues(graph: Graph, bare: Container[Tensor] = ()) -> dict[Tensor, Epilogue]:
    """By contraction. Those in `bare` get none."""
    epilogues = {}
    claimed: set[Tensor] = set()
    for tensor in reversed(graph.order):
        if tensor in bare:
            epilogues[tensor] = Epilogue([tensor], "its reader does the pointwise work for less")
        elif isinstance(tensor.op, Contraction):
            # Few columns fill few lanes, where a loop nest would fill them all.
            is_thin = (
                tensor.shape[-1] in range(1, _FEW_COLUMNS + 1)
                and typical_size(tensor) > _FEW_ELEMENTS
            )
            alone = Epilogue([tensor], "it has too few columns to fill an epilogue's vectors")
            epilogues[tensor] = alone if is_thin else _grow(graph, tensor, claimed)
            claimed.update(epilogues[tensor].members)
    return epilogues


def keeps_elements(reader: Tensor, source: Tensor) -> bool:
    """Whether `reader` has one element for each of `source`."""
    if isinstance(reader.op, Pointwise):
        sizes = zip(
            reversed((1,) * reader.rank + source.shape), reversed(reader.shape), strict=False
        )
        return all(size != 1 or wanted == 1 for size, wanted in sizes)
    return isinstance(reader.op, Rearrangement)


def _grow(graph: Graph, contraction: Tensor, claimed: Container[Tensor]) -> Epilogue:
    """Take in readers one by one; stop at the last tensor that alone is read from outside."""
    members, exits = [contraction], [1]
    waiting = set(graph.readers[contraction])
    reason = ""
    while waiting and members[-1] not in graph.demands:
        reader = min(waiting, key=graph.position.__getitem__)
        if reason := _obstacle(members, reader, claimed):
            break
        waiting.remove(reader)
        members.append(reader)
        if not waiting:
            exits.append(len(members))
        waiting.update(graph.readers[reader])
    # Readers can turn bytes into floats for less than it costs to store floats, unless
    # they need the floats in memory.
    slack = 0 if members[exits[-1] - 1] in graph.demands else _LONGEST_WIDENING
    near_the_end = [length for length in reversed(exits) if exits[-1] - length <= slack]
    length = min(near_the_end, key=lambda length: members[length - 1].dtype.itemsize)
    if length < exits[-1]:
        reason = "it takes less memory before it is widened"
    return Epilogue(members[:length], reason or "several kernels read it")


def _obstacle(members: list[Tensor], reader: Tensor, claimed: Container[Tensor]) -> str:
    """Why the reader cannot be the next of an epilogue's members, if it cannot."""
    if len(members) >= _LONGEST_EPILOGUE:
        return "the epilogue is as long as it may be"
    if reader in claimed:
        return "its reader is in another contraction's epilogue"
    if not all(keeps_elements(reader, s) for s in reader.sources if s in members):
        return "an epilogue cannot reduce, broadcast, slice, pad or join"
    return ""
