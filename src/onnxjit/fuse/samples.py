"""Proving that a block treats each sample of a batch alone."""

from collections.abc import Iterator

from onnxjit import dims
from onnxjit.dims import Index, Size, Symbol
from onnxjit.fuse.graph import is_expression
from onnxjit.fuse.reads import source_indices
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Conv, MatMul
from onnxjit.tensor.core import Parameter
from onnxjit.tensor.movement import Iota
from onnxjit.tensor.reduction import Reduce
from onnxjit.tensor.traversal import walk_block

_SAMPLE, _OTHER = dims.symbol("#sample"), dims.symbol("#other")


def separable_batch(block: Block) -> Symbol | None:
    """The first size of every result, if no sample depends on another or on their number."""
    batch = next((result.shape[0] for result in block.results if result.rank), None)
    if not isinstance(batch, Symbol) or block.definers:
        return None
    ports = (*block.results, *(p for p in block.parameters if batch in dims.symbols_of(*p.shape)))
    if not all(
        p.shape[:1] == (batch,) and batch not in dims.symbols_of(*p.shape[1:]) for p in ports
    ):
        return None
    conditions = (dims.substitute(check.condition, {batch: 1 + _OTHER}) for check in block.checks)
    if _OTHER in dims.symbols_of(*conditions):
        return None
    return batch if all(_keeps_to_its_sample(t, batch) for t in walk_block(block)) else None


def _keeps_to_its_sample(tensor: Tensor, batch: Symbol) -> bool:
    shares = _shares(tensor, batch)
    if shares is None or batch in dims.symbols_of(*tensor.op.sizes()):
        return False
    if not any(shares):
        return not any(batch in dims.symbols_of(*source.shape) for source in tensor.sources)
    if not (
        is_expression(tensor) or isinstance(tensor.op, MatMul | Conv | Parameter)
    ) or isinstance(tensor.op, Iota):
        return False
    within = dims.counters(
        [share or size for share, size in zip(shares, tensor.shape, strict=True)]
    )
    index = tuple(_SAMPLE * share + entry for share, entry in zip(shares, within, strict=True))
    for source, read in zip(tensor.sources, _reads(tensor, index), strict=True):
        theirs = _shares(source, batch) or [0] * source.rank
        rests = (entry - _SAMPLE * share for entry, share in zip(read, theirs, strict=True))
        if not dims.symbols_of(*rests).isdisjoint({_SAMPLE, batch}):
            return False
    return True


def _shares(tensor: Tensor, batch: Symbol) -> list[Size] | None:
    """For each axis, how much of it belongs to one sample. All but one at most are 0."""
    shares = [dims.stride_along(size, batch) for size in tensor.shape]
    known: list[Size] = [share for share in shares if isinstance(share, int)]
    if len(known) < len(shares) or sum(share != 0 for share in known) > 1:
        return None
    pairs = zip(known, tensor.shape, strict=True)
    return known if all(share == 0 or share * batch == size for share, size in pairs) else None


def _reads(tensor: Tensor, index: Index) -> Iterator[Index]:
    """Where an element reads each source; `_OTHER` stands for all of an axis."""
    op, sources = tensor.op, tensor.sources
    if isinstance(op, Reduce):
        yield tuple(_OTHER if axis in op.axes else entry for axis, entry in enumerate(index))
    elif isinstance(op, MatMul):
        yield (*index[:-1], _OTHER)
        yield (*index[: sources[1].rank - 2], _OTHER, index[-1])
    elif isinstance(op, Conv):
        yield (index[0], *[_OTHER] * (tensor.rank - 1))
        yield from ((_OTHER,) * source.rank for source in sources[1:])
    else:
        yield from source_indices(tensor, index)
