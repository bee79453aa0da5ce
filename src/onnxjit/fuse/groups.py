"""Deciding which tensors are computed inside the kernel of which other.

Going from the results back, a tensor joins its readers' group if they all want the same element
of it and that repeats no work. Otherwise it is the root of a new group.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxjit import dims
from onnxjit.dims import Dim, Index, Size, Symbol
from onnxjit.dims.functions import Function, Step
from onnxjit.fuse.epilogues import find_epilogues, keeps_elements
from onnxjit.fuse.graph import Demand, Graph, is_expression, typical_size
from onnxjit.fuse.reads import fold_index, fold_loops, source_indices
from onnxjit.fuse.recording import record
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.indexing import Gather
from onnxjit.tensor.movement import Concat, Pad, Rearrangement, View
from onnxjit.tensor.reduction import Reduce

MOST_INLINED_PIECES = 4
_DEEPEST_EXPRESSION = 64
_DEEPEST_INDEX = 6
"""Each division within a division multiplies the terms of an index; a copy starts afresh."""
_LONGEST_ROW = 1 << 16
_MANY_ROWS = 16
_MANY_TERMS, _LONG_FOLD = 1 << 14, 64
_LARGE_JOIN = 1 << 15
_LANES = 8


@dataclass(eq=False)
class Group:
    root: Tensor
    reason: str
    """Why the root is not computed inside its readers' kernel."""
    path: list[Tensor] = field(default_factory=list)
    """If the group is an epilogue, a chain of tensors from its contraction to its root."""
    has_folds: bool = False
    row: tuple[Symbol, ...] = ()
    """The loops along which it uses a reduction that it also computes."""
    reads: defaultdict[Tensor, set[Index]] = field(default_factory=lambda: defaultdict(set))
    """Where it reads each tensor, for the element of the root at `dims.counters`."""


@dataclass(frozen=True)
class _Use:
    group: Group
    index: Index
    loops: tuple[Symbol, ...]
    repeats: float = 1
    """How many times each element would be computed here."""
    allows_folds: bool = True
    depth: int = 0


def find_groups(graph: Graph, bare: Container[Tensor] = ()) -> dict[Tensor, Group]:
    """The groups, by root. The contractions in `bare` get no epilogue."""
    epilogues = find_epilogues(graph, bare)
    exits = {members[-1]: reason for members, reason in epilogues.values()}
    reductions = _reductions_behind(graph)
    groups: dict[Tensor, Group] = {}
    uses: defaultdict[Tensor, list[_Use]] = defaultdict(list)
    for tensor in reversed(graph.order):
        mine = uses.pop(tensor, [])
        for use in mine:
            use.group.reads[tensor].add(use.index)
        if isinstance(tensor.op, Contraction):
            members = epilogues[tensor].members
            if _sharing(mine) or mine[0].group.root is not members[-1]:
                members = [tensor]
                reason = _demand(graph, tensor) or exits.get(tensor) or _sharing(mine)
                groups[tensor] = Group(tensor, reason or "its epilogue had to be cut")
            groups[members[-1]].path = _chain(members)
            continue
        if not is_expression(tensor):
            continue
        reason = _demand(graph, tensor) or exits.get(tensor)
        if is_tangled := any(_is_tangled(use) or _is_skewed(tensor, use) for use in mine):
            graph.demands[tensor] = Demand.DENSE
            reason = "its readers' indices have grown too involved"
        if is_tangled or tensor in exits or not (isinstance(tensor.op, View) or not tensor.sources):
            reason = reason or _sharing(mine) or _obstacle(tensor, mine, reductions.get(tensor))
            mine = [] if reason else [_merged(mine)]
        if reason:
            group = groups[tensor] = Group(tensor, reason)
            index = dims.counters(tensor.shape)
            loops = tuple(entry for entry in index if isinstance(entry, Symbol))
            mine.append(_Use(group, index, loops, allows_folds=tensor not in exits))
        for use in mine:
            for source, source_use in _source_uses(tensor, use):
                uses[source].append(source_use)
    record(reversed(groups.values()))
    return groups


def readers_of(groups: Iterable[Group]) -> dict[Tensor, list[Group]]:
    """The groups whose expressions read each tensor."""
    readers: dict[Tensor, list[Group]] = {}
    for group in groups:
        for tensor in group.reads:
            readers.setdefault(tensor, []).append(group)
    return readers


def _is_tangled(use: _Use) -> bool:
    # Each broadcast of a size that may be 1 multiplies the index by one more step.
    terms = (term for entry in use.index if isinstance(entry, Dim) for term in entry.terms)
    steps = max((sum(isinstance(atom, Step) for atom in term) for term in terms), default=0)
    return max(steps, _nesting(use.index, use.loops)) > _DEEPEST_INDEX


def _is_skewed(tensor: Tensor, use: _Use) -> bool:
    """Whether lengthened rows are read as rows of another length, as in relative attention.

    Each lane would have to divide to find its element. In memory, they are simply neighbours.
    """
    if not (isinstance(tensor.op, Pad | Concat) and use.loops):
        return False
    is_lengthened = tensor.shape[-1] != tensor.sources[0].shape[-1]
    return is_lengthened and dims.lane_stride(use.index[-1], use.loops[-1], _LANES) is None


def _nesting(sizes: Sequence[Size], loops: Sequence[Symbol]) -> int:
    """How deep the functions of these loops lie within one another."""
    atoms = {atom for size in sizes if isinstance(size, Dim) for atom in size.atoms}
    varying = (a for a in atoms if isinstance(a, Function) and not a.symbols.isdisjoint(loops))
    return max((1 + _nesting(atom.arguments, loops) for atom in varying), default=0)


def _merged(uses: list[_Use]) -> _Use:
    return replace(
        max(uses, key=lambda use: use.repeats),
        allows_folds=all(use.allows_folds for use in uses),
        depth=max(use.depth for use in uses),
    )


def _demand(graph: Graph, tensor: Tensor) -> str | None:
    """Why it must lie in memory, if it must."""
    if tensor not in graph.demands:
        return None
    if tensor in graph.results:
        return "it is an output"
    if any(isinstance(reader.op, Contraction) for reader in graph.readers[tensor]):
        return "a product or convolution reads it"
    return "its reader needs the whole array"


def _sharing(uses: list[_Use]) -> str | None:
    """None if one group reads it, at one place."""
    if len({use.group for use in uses}) != 1:
        return "several kernels read it"
    return "its reader needs it at several places" if len({u.index for u in uses}) > 1 else None


def _obstacle(tensor: Tensor, uses: list[_Use], reduction: Tensor | None) -> str | None:
    """Why it cannot join the one group that reads it, if it cannot."""
    use = _merged(uses)
    if use.depth > _DEEPEST_EXPRESSION:
        return "its reader's expression is as deep as it may be"
    if isinstance(tensor.op, Concat) and _is_joined_in_memory(tensor, use.group):
        return "its pieces are written straight into their places"
    if use.repeats <= 1 and not isinstance(tensor.op, Reduce):
        return None
    if reduction is None:
        return "its reader would compute each element many times"
    if not use.allows_folds:
        return "no reduction fits in an epilogue, a pad, a join or a gather"
    if use.repeats <= 1:
        if use.group.has_folds and _is_worth_a_kernel(tensor):
            return "it is too long to be part of another reduction"
        # Inside another reduction, it would get only as many tasks as that has results.
        has_few_rows = typical_size(tensor) < _MANY_ROWS * typical_size(use.group.root)
        return None if has_few_rows else "its reader has too few results to share among threads"
    # Work on a row's total is not repeated if the kernel does it before going along the row.
    row = tuple(loop for loop in use.loops if loop not in dims.symbols_of(*use.index))
    assert isinstance(reduction.op, Reduce)
    extents = tuple(reduction.sources[0].shape[axis] for axis in reduction.op.axes)
    if tuple(loop.extent for loop in row) != extents or use.group.row not in ((), row):
        return "its reader does not go along the row that is reduced"
    is_everything = len(row) == len(use.loops) > 1
    is_long = is_everything or dims.typical(dims.product(extents)) > _LONGEST_ROW
    return "the row that is reduced is too long for one thread" if is_long else None


def _is_worth_a_kernel(reduction: Tensor) -> bool:
    """On its own, its vectors can run across its results."""
    terms = typical_size(reduction.sources[0])
    return terms >= max(_MANY_TERMS, _LONG_FOLD * typical_size(reduction))


def _is_joined_in_memory(join: Tensor, reader: Group) -> bool:
    """If its reader would only copy it, the pieces may as well be written into their places."""
    base = reader.root
    while isinstance(base.op, Rearrangement):
        base = base.sources[0]
    is_copied = base is join or (isinstance(base.op, Concat) and join in base.sources)
    is_extended = isinstance(join.sources[0].op, Concat)
    return len(join.sources) > MOST_INLINED_PIECES or (
        (is_copied or is_extended) and typical_size(join) >= _LARGE_JOIN
    )


def _source_uses(tensor: Tensor, use: _Use) -> Iterator[tuple[Tensor, _Use]]:
    use = replace(use, depth=use.depth + (not isinstance(tensor.op, View)))
    if isinstance(tensor.op, Reduce):
        loops = fold_loops(tensor, use.index, use.loops)
        use.group.has_folds = True
        if use.repeats > 1:
            use.group.row = loops
        inner = tuple(dict.fromkeys((*use.loops, *loops)))
        yield (
            tensor.sources[0],
            replace(use, index=fold_index(tensor, use.index, loops), loops=inner, repeats=1),
        )
        return
    if isinstance(tensor.op, Pad | Concat | Gather):
        use = replace(use, allows_folds=False)
    for source, index in zip(tensor.sources, source_indices(tensor, use.index), strict=True):
        is_one_to_one = isinstance(tensor.op, Pad | Concat) or keeps_elements(tensor, source)
        growth = 1 if is_one_to_one else typical_size(tensor) / typical_size(source)
        yield source, replace(use, index=index, repeats=use.repeats * growth)


def _reductions_behind(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that has one element for each of a reduction's, that reduction."""
    reductions = {}
    for tensor in graph.order:
        if isinstance(tensor.op, Reduce):
            reductions[tensor] = tensor
        for source in tensor.sources:
            if source in reductions and keeps_elements(tensor, source):
                reductions[tensor] = reductions[source]
    return reductions


def _chain(members: list[Tensor]) -> list[Tensor]:
    chain = [members[-1]]
    while chain[-1] is not members[0]:
        chain.append(next(source for source in chain[-1].sources if source in members))
    return chain[::-1]
