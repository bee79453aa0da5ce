"""Checking the trees of a model, and bringing them to the normal form of `Forest`."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_rank
from onnxjit.ops.ml.scores import require_valid
from onnxjit.tensor import Array, DType, Tensor, formulas
from onnxjit.tensor.reduction import identity
from onnxjit.tensor.traversal import evaluate_fixed
from onnxjit.tensor.trees import Forest, generations, key_dtype, ordered_keys, score_trees


class Mode(IntEnum):
    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


@dataclass(frozen=True)
class Trees:
    """Trees as a model gives them. Nodes are numbered leaves first, then branches."""

    roots: Array
    leaves: int
    targets: int
    # One element for each branch.
    features: Array
    modes: Array
    splits: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    # One element for each weight that a leaf gives to a target.
    weights: Array
    weight_leaves: Array
    weight_targets: Array
    # One element for each member of a set.
    members: Array
    member_branches: Array


class _Branches(NamedTuple):
    features: Array
    thresholds: Array
    children: Array
    missing_is_greatest: Array


def tree_scores(x: Tensor, trees: Trees, aggregate: str, dtype: DType) -> Tensor:
    """`x` [rows, features] gives [rows, targets]. `aggregate` is SUM, AVERAGE, MIN or MAX."""
    require_rank(x, 2, "the input")
    _validate(trees)
    x = T.cast(x, T.F64 if x.dtype == T.F64 else T.F32)
    combine = {"MIN": "min", "MAX": "max"}.get(aggregate, "add")
    nothing = identity(combine, dtype)
    if trees.roots.size == 0 or trees.targets == 0:
        return T.full((x.shape[0], trees.targets), 0, dtype)

    branches, standing_for = _comparisons(trees, x.dtype)
    roots = standing_for[trees.roots]
    first_targets, width = _targets_served(trees, branches.children, roots)
    T.require_within(limits.COMPUTED_BYTES, trees.leaves * width * dtype.itemsize)
    values = np.full((trees.leaves, width), nothing, dtype)
    places = (trees.weight_leaves, trees.weight_targets if width > 1 else 0)
    formulas.ON_ARRAYS[combine].at(values, places, trees.weights.astype(dtype))  # type: ignore[attr-defined]
    values, renumbered = _merge_equal_leaves(values, len(branches.children))
    keys, columns = _keys(x, branches)

    leaves = np.arange(len(values))
    never = np.full(len(values), np.iinfo(keys.dtype).max, keys.dtype)
    forest = Forest(
        roots=renumbered[roots],
        columns=np.concatenate([np.zeros_like(leaves), columns]),
        thresholds=np.concatenate([never, branches.thresholds]),
        children=np.concatenate([np.stack([leaves, leaves], 1), renumbered[branches.children]]),
        values=values,
        first_targets=first_targets,
        combine=combine,
    )
    scores = score_trees(keys, forest, trees.targets)
    if combine != "add":
        return T.where(T.equal(scores, nothing), 0, scores)  # no leaf had a weight for the target
    return scores / len(roots) if aggregate == "AVERAGE" else scores


def _validate(trees: Trees) -> None:
    nodes = trees.leaves + len(trees.modes)
    require_valid(trees.targets >= 0, "the number of targets cannot be negative")
    T.require_within(limits.COLUMNS, trees.targets)
    for what, indices, limit in (
        ("root", trees.roots, nodes),
        ("child", np.concatenate([trees.if_true, trees.if_false]), nodes),
        ("feature", trees.features, dims.LARGEST_SIZE),
        ("node mode", trees.modes, len(Mode)),
        ("target", trees.weight_targets, trees.targets),
    ):
        for index in indices[(indices < 0) | (indices >= limit)][:1]:
            require_valid(False, f"there is no {what} {index}")


def _comparisons(trees: Trees, dtype: DType) -> tuple[_Branches, Array]:
    """Branches that all ask "is the key greater?", and the new number of each old node."""
    modes = trees.modes
    ordered = np.flatnonzero(modes < Mode.EQ)
    true_is_greater = np.isin(modes, (Mode.GT, Mode.GTE))
    keys, exact = _keys_at_most(trees.splits, dtype)
    keys = keys - (exact & np.isin(modes, (Mode.LT, Mode.GTE)))
    # Nothing is on the true side of a split at NaN, except perhaps a missing value.
    one_sided = true_is_greater.astype(keys.dtype) * (np.iinfo(keys.dtype).max - 1)
    keys = np.where(np.isnan(trees.splits), one_sided, keys)
    outcomes = np.stack([trees.if_true, trees.if_false], 1)
    simple = _Branches(
        trees.features[ordered],
        keys[ordered],
        np.where(true_is_greater[:, None], outcomes[:, ::-1], outcomes)[ordered],
        (trees.missing_is_true == true_is_greater)[ordered],
    )

    owners, members = _sets(trees, dtype)
    nodes = trees.leaves + len(modes)
    inside, outside = np.where((modes == Mode.NEQ)[:, None], outcomes[:, ::-1], outcomes).T
    edges, owners = np.stack([members - 1, members], 1).ravel(), owners.repeat(2)
    entries, children = _binary_searches(owners, outside, inside, first_node=nodes)
    searches = _Branches(trees.features[owners], edges, children, np.ones(len(edges), bool))

    standing_for = np.arange(nodes + len(edges))
    standing_for[nodes:] += len(ordered) - len(modes)
    standing_for[trees.leaves + ordered] = trees.leaves + np.arange(len(ordered))
    standing_for[trees.leaves + np.flatnonzero(modes >= Mode.EQ)] = standing_for[entries]
    joined = _Branches(*map(np.concatenate, zip(simple, searches, strict=True)))
    return joined._replace(children=standing_for[joined.children]), standing_for


def _keys_at_most(values: Array, dtype: DType) -> tuple[Array, Array]:
    """The keys of the greatest numbers of `dtype` up to `values`, and whether they equal them."""
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
    keys = evaluate_fixed(ordered_keys(T.constant(nearest), missing_is_greatest=True))
    return keys - (nearest > values), nearest == values


def _sets(trees: Trees, dtype: DType) -> tuple[Array, Array]:
    """Each branch that tests for equality, repeated for each key that it looks for, in order."""
    modes = trees.modes
    single = np.flatnonzero(np.isin(modes, (Mode.EQ, Mode.NEQ)))
    keys, exact = _keys_at_most(np.concatenate([trees.splits[single], trees.members]), dtype)
    listed = np.concatenate([single, trees.member_branches])[exact]
    missing = np.flatnonzero(trees.missing_is_true & np.isin(modes, (Mode.EQ, Mode.MEMBER)))
    empty = np.setdiff1d(np.flatnonzero(modes >= Mode.EQ), listed)
    missing_and_impossible = np.array([np.iinfo(keys.dtype).max, 1], keys.dtype)
    owners = np.concatenate([listed, missing, empty]).astype(T.U64)
    keys = np.concatenate([keys[exact], missing_and_impossible.repeat([len(missing), len(empty)])])
    pairs = np.unique(np.stack([owners, keys], 1), axis=0)
    return pairs[:, 0].astype(T.I64), pairs[:, 1].astype(keys.dtype)


def _binary_searches(
    owners: Array, outside: Array, inside: Array, first_node: int
) -> tuple[Array, Array]:
    """Balanced trees over the sorted edges of each owner's intervals: their roots and children.

    Edge `n` becomes node `first_node + n`. A key that exceeds an odd number of edges is inside.
    """
    _, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    children = np.empty((len(owners), 2), np.int64)
    ends = starts + counts
    roots = first_node + (starts + ends) // 2
    while starts.size:
        middles = (starts + ends) // 2
        starts, ends = np.stack([starts, middles + 1], 1), np.stack([middles, ends], 1)
        owner = owners[middles, None]
        outcome = np.where(starts % 2, inside[owner], outside[owner])
        unsettled = starts < ends
        children[middles] = np.where(unsettled, first_node + (starts + ends) // 2, outcome)
        starts, ends = starts[unsettled], ends[unsettled]
    return roots, children


def _targets_served(trees: Trees, children: Array, roots: Array) -> tuple[Array, int]:
    """Each tree's first target, and the width of a leaf: 1 if no tree serves more than one."""
    children = np.concatenate([np.zeros((trees.leaves, 2), np.int64), children])
    least, most = np.full(len(children), trees.targets), np.full(len(children), -1)
    np.minimum.at(least, trees.weight_leaves, trees.weight_targets)
    np.maximum.at(most, trees.weight_leaves, trees.weight_targets)
    for branches in reversed(generations(children, trees.leaves)):
        least[branches] = least[children[branches]].min(1)
        most[branches] = most[children[branches]].max(1)
    if (least < most)[roots].any():
        return np.zeros_like(roots), trees.targets
    return np.maximum(most[roots], 0), 1


def _merge_equal_leaves(values: Array, branches: int) -> tuple[Array, Array]:
    """The distinct rows, and each node's new number. A grown forest has one row for each class."""
    rows = values.view(f"V{values[0].nbytes}" if values.shape[1] > 1 else f"u{values.itemsize}")
    _, kept, merged = np.unique(rows.ravel(), return_index=True, return_inverse=True)
    return values[kept], np.concatenate([merged, len(kept) + np.arange(branches)])


def _keys(x: Tensor, branches: _Branches) -> tuple[Tensor, Array]:
    """The keys that the branches read, and the column of each branch among them."""
    if branches.features.size == 0:
        return T.full((x.shape[0], 1), 0, key_dtype(x.dtype)), branches.features
    needed = int(branches.features.max()) + 1
    message = (f"the trees need {needed} features, but the input has ", x.shape[1])
    T.require(dims.at_most(needed, x.shape[1]), *message, error=errors.InvalidArgument)
    parts: list[Tensor] = []
    columns, start = np.empty_like(branches.features), 0
    for is_greatest in np.unique(branches.missing_is_greatest):
        readers = branches.missing_is_greatest == is_greatest
        used, places = np.unique(branches.features[readers], return_inverse=True)
        if 4 * len(used) < needed:  # picking a feature costs about as much as converting four
            features, count = T.take(x, T.constant(used), 1), len(used)
        else:
            features, count, places = T.narrow(x, 1, 0, needed), needed, used[places]
        parts.append(ordered_keys(features, missing_is_greatest=bool(is_greatest)))
        columns[readers] = start + places
        start += count
    return T.concat(parts, 1), columns
