"""The rule for attention: a product, then a row program, then a product."""

from dataclasses import dataclass

from onnxjit import dims
from onnxjit.dims import Index
from onnxjit.fuse.graph import Graph
from onnxjit.fuse.groups import Group, readers_of
from onnxjit.fuse.reads import index_backward
from onnxjit.tensor import F32, Tensor
from onnxjit.tensor.contraction import MatMul


@dataclass(frozen=True)
class AttentionGroups:
    scores: Group
    weights: Group
    read: Index
    """Where the weight at `dims.counters` reads the first product."""


def find_attention(graph: Graph, groups: dict[Tensor, Group]) -> dict[Group, AttentionGroups]:
    """For the group of each second product, the two groups that it absorbs."""
    readers = readers_of(groups.values())
    found = {}
    for group in filter(_multiplies_activations, groups.values()):
        mixer = group.path[0]
        weights = groups.get(mixer.sources[0])
        if weights is None or not weights.has_folds:
            continue
        is_shared = graph.readers[weights.root] != [mixer] or weights.root is mixer.sources[1]
        if is_shared or weights.root in graph.results:
            weights.reason = "not attention: the weights are needed elsewhere too"
            continue
        for scores in (groups[tensor] for tensor in weights.reads if tensor in groups):
            is_private = readers[scores.root] == [weights] and scores.root not in graph.demands
            is_free = is_private and _multiplies_activations(scores) and scores not in found
            if is_free and (read := _reads_own_row(weights, scores)) is not None:
                found[group] = AttentionGroups(scores, weights, read)
            elif is_free:
                scores.reason = "not attention: scores are read outside their row"
            elif _multiplies_activations(scores) and not is_private:
                scores.reason = "not attention: the scores are needed elsewhere too"
    return {group: parts for group, parts in found.items() if parts.scores not in found}


def _multiplies_activations(group: Group) -> bool:
    if not group.path or not isinstance(group.path[0].op, MatMul):
        return False
    return group.path[0].dtype == F32 and not group.path[0].sources[1].is_fixed


def _reads_own_row(weights: Group, scores: Group) -> Index | None:
    """Each weight must come from the score in its own place, and the others of that row."""
    *_, row, key = index = dims.counters(weights.root.shape)
    if weights.row != (key,) or len(weights.reads[scores.root]) != 1:
        return None
    read = index_backward(scores.path, *weights.reads[scores.root])
    same_sizes = scores.path[0].shape[-2:] == weights.root.shape[-2:]
    only_heads = dims.symbols_of(*read[:-2]).isdisjoint({row, key})
    return read if read[-2:] == index[-2:] and same_sizes and only_heads else None
