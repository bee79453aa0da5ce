"""Tree ensembles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit import tensor as T
from onnxjit.ops.arguments import require_one_of
from onnxjit.ops.ml.forests import Mode, Trees, tree_scores
from onnxjit.ops.ml.scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    class_labels,
    require_valid,
    transform,
    two_classes,
)
from onnxjit.ops.registry import ML, operator
from onnxjit.tensor import Array, DType, Tensor

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_LEAF = -1
_MODES = {f"BRANCH_{mode.name}": int(mode) for mode in Mode if mode != Mode.MEMBER} | {
    "LEAF": _LEAF
}


@operator("TreeEnsemble", since=5, domain=ML)
def tree_ensemble(
    x: Tensor,
    *,
    tree_roots: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int | None = None,
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **nodes: Any,
) -> Tensor:
    require_one_of("aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    require_one_of("post_transform", post_transform, range(len(TRANSFORMS)))
    modes = np.ravel(nodes["nodes_modes"]).astype(np.int64)
    leaves, count = leaf_weights.size, len(modes)
    require_valid(len(leaf_targetids) == leaves, "leaf_targetids and leaf_weights differ in length")

    def numbered(ids: Array, is_leaf: Array | bool) -> Array:
        valid = (ids >= 0) & (ids < np.where(is_leaf, leaves, count))
        require_valid(bool(valid.all()), f"there is no node or leaf {ids[~valid][:1].sum()}")
        return np.where(is_leaf, ids, leaves + ids)

    def child(side: str) -> Array:
        is_leaf = _column(nodes, f"nodes_{side}leafs", count, T.BOOL)
        return numbered(_column(nodes, f"nodes_{side}nodeids", count), is_leaf)

    members, member_branches = _members(membership_values, np.flatnonzero(modes == Mode.MEMBER))
    trees = Trees(
        roots=numbered(np.array(tree_roots, np.int64), False),
        leaves=leaves,
        targets=max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets,
        features=_column(nodes, "nodes_featureids", count),
        modes=modes,
        splits=_column(nodes, "nodes_splits", count, T.F64),
        missing_is_true=_missing_is_true(nodes, count),
        if_true=child("true"),
        if_false=child("false"),
        weights=leaf_weights.ravel(),
        weight_leaves=np.arange(leaves),
        weight_targets=np.array(leaf_targetids, np.int64),
        members=members,
        member_branches=member_branches,
    )
    scores = tree_scores(x, trees, _AGGREGATES[aggregate_function], _summed_in(x))
    return T.demote(transform(scores, TRANSFORMS[post_transform]), x.dtype)


@operator("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Tensor:
    require_one_of("aggregate_function", aggregate_function, _AGGREGATES)
    trees = _listed_trees(attributes, "target", n_targets)
    scores = tree_scores(as_rows(x), trees, aggregate_function, _summed_in(x))
    scores = _with_base(scores, _values(attributes, "base_values", T.F64))
    return T.cast(transform(scores, post_transform), T.F32)


@operator("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    base = _values(attributes, "base_values", T.F64)
    trees = _listed_trees(attributes, "class", len(labels))
    scores = tree_scores(as_rows(x), trees, "SUM", _summed_in(x))
    scores = _with_base(scores, np.append(base, [0]) if len(base) == 1 < len(labels) == 2 else base)
    weighted = np.unique(trees.weight_targets)
    if len(labels) != 2 or len(weighted) != 1:
        return best_label(scores, labels), T.cast(transform(scores, post_transform), T.F32)

    # The standard is silent on two classes with one score; converters rely on ONNX Runtime's rules.
    score = T.narrow(scores, 1, int(weighted[0]), 1)
    is_probability = bool((trees.weights >= 0).all())
    label = best_label(score, labels, threshold=0.5 if is_probability else 0)
    if weighted[0] == 0 and len(base) < 2:
        scores = two_classes(score, post_transform, is_probability=is_probability)
    else:
        alone = T.where(T.equal(T.arange(2), int(weighted[0])), score, 0)
        scores = transform(alone, post_transform)
    return label, T.cast(scores, T.F32)


def _listed_trees(attributes: Mapping[str, Any], prefix: str, targets: int) -> Trees:
    """The older encoding, which names each node, leaf or branch, by its tree and its own id."""
    names = attributes.get("nodes_modes", ())
    for name in set(names):
        require_one_of("a node's mode", name, _MODES)
    count = len(names)
    modes = np.fromiter(map(_MODES.__getitem__, names), np.int64, count)
    is_leaf, is_branch = modes == _LEAF, modes != _LEAF
    leaves = int(is_leaf.sum())
    numbers = np.where(is_leaf, is_leaf.cumsum(), leaves + is_branch.cumsum()) - 1
    tree_ids = _column(attributes, "nodes_treeids", count)
    directory = _Directory(tree_ids, _column(attributes, "nodes_nodeids", count))

    def child(side: str) -> Array:
        ids = _column(attributes, f"nodes_{side}nodeids", count)
        return np.take(numbers, directory.find(tree_ids[is_branch], ids[is_branch]))

    weights = _values(attributes, f"{prefix}_weights", T.F64)
    weight_trees, weight_nodes, weight_targets = (
        _column(attributes, f"{prefix}_{name}", len(weights))
        for name in ("treeids", "nodeids", "ids")
    )
    weighted = numbers[directory.find(weight_trees, weight_nodes)]
    on_leaf = weighted < leaves
    return Trees(
        roots=numbers[np.sort(np.unique(tree_ids, return_index=True)[1])],
        leaves=leaves,
        targets=targets,
        features=_column(attributes, "nodes_featureids", count)[is_branch],
        modes=modes[is_branch],
        splits=_column(attributes, "nodes_values", count, T.F64)[is_branch],
        missing_is_true=_missing_is_true(attributes, count)[is_branch],
        if_true=child("true"),
        if_false=child("false"),
        weights=weights[on_leaf],
        weight_leaves=weighted[on_leaf],
        weight_targets=weight_targets[on_leaf],
        members=np.empty(0),
        member_branches=np.empty(0, np.int64),
    )


class _Directory:
    """Finds the position of a node from the ids of its tree and of itself."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes = trees, nodes
        self._distinct = np.unique(trees), np.unique(nodes)
        codes = self._encode(trees, nodes)
        self._order = np.argsort(codes, kind="stable")
        self._codes = codes[self._order]
        for at in self._order[:-1][np.diff(self._codes) == 0][:1]:
            require_valid(False, f"tree {trees[at]} has two nodes with the id {nodes[at]}")

    def find(self, trees: Array, nodes: Array) -> Array:
        require_valid(self._order.size > 0 or trees.size == 0, "there are weights but no nodes")
        found = self._order.take(self._codes.searchsorted(self._encode(trees, nodes)), mode="clip")
        for at in np.flatnonzero((self._trees[found] != trees) | (self._nodes[found] != nodes))[:1]:
            require_valid(False, f"tree {trees[at]} has no node {nodes[at]}")
        return found

    def _encode(self, trees: Array, nodes: Array) -> Array:
        all_trees, all_nodes = self._distinct
        return all_trees.searchsorted(trees) * len(all_nodes) + all_nodes.searchsorted(nodes)


def _members(listed: Array | None, branches: Array) -> tuple[Array, Array]:
    """The members of all sets, which NaNs separate, and the branch that each belongs to."""
    values = np.empty(0) if listed is None else listed.ravel().astype(T.F64)
    is_end = np.isnan(values)
    sets = int(is_end.sum()) + int(values.size > 0 and not is_end[-1])
    require_valid(sets == len(branches), f"{len(branches)} nodes test {sets} sets of members")
    return values[~is_end], branches[is_end.cumsum()[~is_end]]


def _values(attributes: Mapping[str, Any], name: str, dtype: DType) -> Array:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return np.asarray(given, dtype).ravel()


def _column(attributes: Mapping[str, Any], name: str, count: int, dtype: DType = T.I64) -> Array:
    values = _values(attributes, name, dtype)
    require_valid(len(values) == count, f"{name} must have {count} elements, not {len(values)}")
    return values


def _missing_is_true(attributes: Mapping[str, Any], count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return (
        _column(attributes, name, count, T.BOOL) if attributes.get(name) else np.zeros(count, bool)
    )


def _summed_in(x: Tensor) -> DType:
    return T.F64 if x.dtype == T.F64 else T.F32


def _with_base(scores: Tensor, base: Array) -> Tensor:
    if base.size == 0:
        return scores
    message = f"base_values must have {scores.shape[1]} elements, not {base.size}"
    require_valid(base.size == scores.shape[1], message)
    return scores + T.constant(base, scores.dtype)
