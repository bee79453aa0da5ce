"""Deciding which tensors are computed inside the kernel of which other.

Going from the results back, a tensor joins its readers' group if they all want the same element
of it and that repeats no work. Otherwise it is the root of a new group.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxjit import dims
from onnxjit.dims import Dim, Index, Size, Symbol
from onnxjit.dims.functions import Function
from onnxjit.fuse.epilogues import find_epilogues, keeps_elements
from onnxjit.fuse.graph import Demand, Graph, is_expression, typical_size
from onnxjit.fuse.reads import fold_index, fold_loops, source_indices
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
_LARGE_JOIN = 1 << 15


@dataclass(eq=False)
class Group:
    root: Tensor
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


def find_groups(graph: Graph) -> dict[Tensor, Group]:
    """The groups, by root."""
    epilogues = find_epilogues(graph)
    exits = {members[-1] for members in epilogues.values()}
    reductions = _reductions_behind(graph)
    groups: dict[Tensor, Group] = {}
    uses: defaultdict[Tensor, list[_Use]] = defaultdict(list)
    for tensor in reversed(graph.order):
        mine = uses.pop(tensor, [])
        for use in mine:
            use.group.reads[tensor].add(use.index)
        is_read_once = len({(use.group, use.index) for use in mine}) == 1
        if isinstance(tensor.op, Contraction):
            members = epilogues[tensor]
            members = members if is_read_once and mine[0].group.root is members[-1] else [tensor]
            groups.setdefault(members[-1], Group(members[-1])).path = _chain(members)
            continue
        if not is_expression(tensor):
            continue
        if is_tangled := any(_nesting(use.index, use.loops) > _DEEPEST_INDEX for use in mine):
            graph.demands[tensor] = Demand.DENSE
        is_root = tensor in graph.demands or tensor in exits
        if is_tangled or tensor in exits or not (isinstance(tensor.op, View) or not tensor.sources):
            is_root = is_root or not (
                is_read_once and _may_join(tensor, mine, reductions.get(tensor))
            )
            mine = [] if is_root else [_merged(mine)]
        if is_root:
            group = groups[tensor] = Group(tensor)
            index = dims.counters(tensor.shape)
            loops = tuple(entry for entry in index if isinstance(entry, Symbol))
            mine.append(_Use(group, index, loops, allows_folds=tensor not in exits))
        for use in mine:
            for source, source_use in _source_uses(tensor, use):
                uses[source].append(source_use)
    return groups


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


def _may_join(tensor: Tensor, uses: list[_Use], reduction: Tensor | None) -> bool:
    use = _merged(uses)
    if use.depth > _DEEPEST_EXPRESSION:
        return False
    if isinstance(tensor.op, Concat) and _is_joined_in_memory(tensor, use.group):
        return False
    if use.repeats <= 1:
        if not isinstance(tensor.op, Reduce):
            return True
        # Inside another reduction, it would get only as many tasks as that has results.
        return use.allows_folds and typical_size(tensor) < _MANY_ROWS * typical_size(use.group.root)
    # Work on a row's total is not repeated if the kernel does it before going along the row.
    if reduction is None or not use.allows_folds:
        return False
    row = tuple(loop for loop in use.loops if loop not in dims.symbols_of(*use.index))
    assert isinstance(reduction.op, Reduce)
    extents = tuple(reduction.sources[0].shape[axis] for axis in reduction.op.axes)
    if tuple(loop.extent for loop in row) != extents or use.group.row not in ((), row):
        return False
    is_everything = len(row) == len(use.loops) > 1
    return not is_everything and dims.typical(dims.product(extents)) <= _LONGEST_ROW


def _is_joined_in_memory(join: Tensor, reader: Group) -> bool:
    """If its reader would only copy it, the pieces may as well be written into their places."""
    base = reader.root
    while isinstance(base.op, Rearrangement):
        base = base.sources[0]
    return len(join.sources) > MOST_INLINED_PIECES or (
        base is join and typical_size(join) >= _LARGE_JOIN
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
