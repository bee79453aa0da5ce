"""Host steps that only dress up an output, such as ZipMap, run after the native program."""

from collections import Counter
from dataclasses import replace

from onnxjit.runtime.program import Ending
from onnxjit.tensor import OBJECT, Block, Tensor
from onnxjit.tensor.control import HostCall, Result
from onnxjit.tensor.traversal import walk_block


def split_endings(block: Block) -> tuple[Block, tuple[int | Ending, ...]]:
    """The block without them; and for each old result, a new one's position or an ending."""
    readers = Counter(
        [*block.results, *(s for tensor in walk_block(block) for s in tensor.sources)]
    )
    results: list[Tensor] = []
    endings: list[int | Ending] = []
    for result in block.results:
        call = result.sources[0] if isinstance(result.op, Result) else result
        is_box = (
            result.dtype == OBJECT and result.rank == 0 and readers[result] == readers[call] == 1
        )
        if (
            is_box
            and isinstance(call.op, HostCall)
            and len(call.op.types) == 1
            and all(s.dtype != OBJECT for s in call.sources)
        ):
            sources = slice(len(results), len(results) + len(call.sources))
            endings.append(Ending(call.origin, call.op.function, call.op.keywords, sources))
            results += call.sources
        else:
            endings.append(len(results))
            results.append(result)
    return replace(block, results=tuple(results)), tuple(endings)
