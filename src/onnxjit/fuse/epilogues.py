"""Finding the pointwise work that a contraction can do before it stores its result."""

from __future__ import annotations

from collections.abc import Container

from onnxjit.fuse.graph import Graph, typical_size
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.movement import Rearrangement
from onnxjit.tensor.pointwise import Pointwise

_LONGEST_EPILOGUE = 48
_LONGEST_WIDENING = 5
_FEW_COLUMNS = 4
_FEW_ELEMENTS = 4096


def find_epilogues(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """For each contraction, the tensors from it to the end of its epilogue, in order."""
    epilogues = {}
    claimed: set[Tensor] = set()
    for tensor in reversed(graph.order):
        if isinstance(tensor.op, Contraction):
            # Few columns fill few lanes, where a loop nest would fill them all.
            is_thin = (
                tensor.shape[-1] in range(1, _FEW_COLUMNS + 1)
                and typical_size(tensor) > _FEW_ELEMENTS
            )
            epilogues[tensor] = [tensor] if is_thin else _grow(graph, tensor, claimed)
            claimed.update(epilogues[tensor])
    return epilogues


def keeps_elements(reader: Tensor, source: Tensor) -> bool:
    """Whether `reader` has one element for each of `source`."""
    if isinstance(reader.op, Pointwise):
        sizes = zip(
            reversed((1,) * reader.rank + source.shape), reversed(reader.shape), strict=False
        )
        return all(size != 1 or wanted == 1 for size, wanted in sizes)
    return isinstance(reader.op, Rearrangement)


def _grow(graph: Graph, contraction: Tensor, claimed: Container[Tensor]) -> list[Tensor]:
    """Take in readers one by one; stop at the last tensor that alone is read from outside."""
    members, exits = [contraction], [1]
    waiting = set(graph.readers[contraction])
    while waiting and members[-1] not in graph.demands and len(members) < _LONGEST_EPILOGUE:
        reader = min(waiting, key=graph.position.__getitem__)
        inner_sources = [source for source in reader.sources if source in members]
        if reader in claimed or not all(keeps_elements(reader, s) for s in inner_sources):
            break
        waiting.remove(reader)
        members.append(reader)
        if not waiting:
            exits.append(len(members))
        waiting.update(graph.readers[reader])
    # Readers can turn bytes into floats for less than it costs to store floats.
    near_the_end = [length for length in reversed(exits) if exits[-1] - length <= _LONGEST_WIDENING]
    return members[: min(near_the_end, key=lambda length: members[length - 1].dtype.itemsize)]
