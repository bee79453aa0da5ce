"""The tables that the two ways through a forest read. See `kernels.trees` for the ways."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxjit.tensor import Array
from onnxjit.tensor.reduction import identity
from onnxjit.tensor.trees import Forest

NO_TREE = -1
"""Fills up a group. It stands for a leaf whose values change nothing."""
FANOUT = 16
"""A key is ranked by comparing it with this many thresholds at once, twice."""
RANK_BIAS = 127
"""Ranks are signed bytes that start at minus this, so that every rank exceeds the least byte."""
_MOST_THRESHOLDS = 254
_MOST_STATES = 256


def in_groups(forest: Forest, trees: Array, sizes: Array, length: int) -> Array:
    """[groups, `length`]: trees that serve the same targets and are alike in their `sizes`."""
    trees = trees[np.lexsort((-sizes[trees], forest.first_targets[trees]))]
    _, runs, counts = np.unique(
        forest.first_targets[trees], return_inverse=True, return_counts=True
    )
    gaps = -counts % length
    groups = np.full(len(trees) + gaps.sum(), NO_TREE)
    groups[np.arange(len(trees)) + (gaps.cumsum() - gaps)[runs]] = trees
    return groups.reshape(-1, length)


def leaf_values(forest: Forest, width: int) -> Array:
    """Each leaf's values, padded to `width`, and last those of `NO_TREE`."""
    leaves, given = forest.values.shape
    nothing = identity(forest.combine, forest.values.dtype)
    values = np.full((leaves + 1, width), nothing, forest.values.dtype)
    values[:leaves, :given] = forest.values
    return values


@dataclass(frozen=True)
class WalkTables:
    """A slot holds a node's threshold and its link: a slot's number, above the node's column.

    A branch links to two neighbouring slots with copies of its children. A leaf links to itself,
    and no key exceeds its threshold. The leaves come first and have negative numbers. Then come
    the roots, group by group, from the number 0.
    """

    slots: Array
    leaves: int
    column_bits: int
    group_size: int
    groups: Array
    """For each group, its first target and the depth of its deepest tree."""


def walk_tables(forest: Forest, groups: Array) -> WalkTables:
    leaves, branches = len(forest.values), len(forest.children) - len(forest.values)
    leading_to = np.concatenate([np.arange(-leaves - 1, -1), groups.size + 2 * np.arange(branches)])
    column_bits = max(int(forest.columns.max()).bit_length(), 8)
    links = np.append(leading_to << column_bits | forest.columns, [-1 << column_bits])
    fits = forest.thresholds.itemsize == 4 and np.abs(links).max() < 2**31
    word = np.uint32 if fits else np.uint64
    thresholds = np.append(forest.thresholds, [np.iinfo(forest.thresholds.dtype).max])
    records = np.stack([thresholds.astype(word), links.astype(word)], 1)
    roots = np.append(forest.roots, [NO_TREE])[groups].ravel()
    nodes = np.concatenate([np.arange(leaves), [NO_TREE], roots, forest.children[leaves:].ravel()])
    first = groups[:, 0]
    summary = np.stack([forest.first_targets[first], forest.depths[first]], 1)
    return WalkTables(records[nodes], leaves + 1, column_bits, groups.shape[1], summary)


class Moves(NamedTuple):
    """Trees as lists of moves: "rows in this state that pass this branch's test go to that one".

    A row starts in state 0. Where it can, it keeps its state on going to a branch's first child,
    so most branches need one move.
    """

    trees: Array
    """The tree of each move. Moves are in the order in which they must be made."""
    branches: Array
    always: Array
    """Whether a move ignores its branch's test."""
    before: Array
    after: Array
    endings: tuple[Array, Array, Array]
    """Trees, their final states, and the leaves that those stand for."""
    states: Array
    """How many states each tree has."""
    is_sweepable: Array


def moves_of(forest: Forest) -> Moves:
    leaves, count = len(forest.values), len(forest.roots)
    owners, has_shared_nodes = _owners(forest)
    branches = np.concatenate([np.empty(0, np.int64), *forest.generations])
    branches = branches[owners[branches] >= 0]
    branches = branches[np.argsort(owners[branches], kind="stable")]
    trees, children = owners[branches], forest.children[branches]
    is_junction = np.bincount(children.ravel(), minlength=len(owners)) > 1
    is_junction[:leaves] = False

    # A junction has a state of its own. So has any other second child.
    is_new = np.stack([is_junction[branches], ~is_junction[children[:, 1]]], 1)
    new_counts = np.bincount(trees, is_new.sum(1), count).astype(np.int64)
    numbers = is_new.cumsum().reshape(-1, 2) - (new_counts.cumsum() - new_counts)[trees, None]
    state_of, second_state = np.zeros(len(owners), np.int64), np.zeros(len(owners), np.int64)
    state_of[branches], second_state[branches] = (numbers * is_new).T
    for parents in forest.generations:
        parents = parents[owners[parents] >= 0]
        for below, given in zip(forest.children[parents].T, (state_of, second_state), strict=True):
            state_of[below] = np.where(is_junction[below], state_of[below], given[parents])
    arrivals = np.stack([state_of[branches], second_state[branches]], 1)
    arrivals = np.where(is_junction[children], state_of[children], arrivals)

    # The move to the second child comes first; whoever is left goes to the first child.
    movers, turns = np.nonzero(np.stack([np.ones_like(trees), is_junction[children[:, 0]]], 1))
    enders, sides = np.nonzero(children < leaves)
    stumps = np.flatnonzero(forest.roots < leaves)
    endings = (
        np.concatenate([trees[enders], stumps]),
        np.concatenate([arrivals[enders, sides], np.zeros_like(stumps)]),
        np.concatenate([children[enders, sides], forest.roots[stumps]]),
    )
    return Moves(
        trees=trees[movers],
        branches=branches[movers],
        always=turns == 1,
        before=state_of[branches[movers]],
        after=arrivals[movers, 1 - turns],
        endings=endings,
        states=new_counts + 1,
        is_sweepable=(new_counts < _MOST_STATES) & ~has_shared_nodes,
    )


def _owners(forest: Forest) -> tuple[Array, Array]:
    """A tree that reaches each node, or -1; and whether each tree shares a branch with another."""
    numbers = np.arange(len(forest.roots))
    first, last = np.full(len(forest.children), len(numbers)), np.full(len(forest.children), -1)
    for extreme, owners in ((np.minimum, first), (np.maximum, last)):
        extreme.at(owners, forest.roots, numbers)
        for parents in forest.generations:
            extreme.at(owners, forest.children[parents].ravel(), owners[parents].repeat(2))
    is_shared = first < last
    is_shared[: len(forest.values)] = False
    for parents in reversed(forest.generations):
        is_shared[parents] |= is_shared[forest.children[parents]].any(1)
    return last, is_shared[forest.roots]


@dataclass(frozen=True)
class SweepTables:
    """A *scale* is up to 254 sorted thresholds of one column, so that a rank on it is a byte."""

    scale_columns: Array
    scales: Array
    """[scales, 1 + FANOUT, FANOUT]: the last threshold of each line, and then the lines."""
    moves: Array
    """[steps, trees of a team, 4]: a scale's number times the rows of a block; then the rank to
    exceed, the state before and the state after, each a byte repeated to fill its word."""
    team_starts: Array
    leaves: Array
    """[trees, states]: the leaf that each final state stands for."""
    group_targets: Array


def sweep_tables(
    forest: Forest, moves: Moves, groups: Array, team_size: int, block_rows: int
) -> SweepTables:
    """The trees of a team make their moves in turns, so that they wait for each other less."""
    order = groups.ravel()
    places = np.full(len(forest.roots) + 1, NO_TREE)
    places[order] = np.arange(len(order))
    kept = moves.is_sweepable[moves.trees]
    trees, branches = moves.trees[kept], moves.branches[kept]
    scale_columns, scales, scale_numbers, ranks = _scales(
        forest.columns[branches], forest.thresholds[branches]
    )
    cuts = np.where(moves.always[kept], -1, ranks) - RANK_BIAS
    repeated = np.stack([cuts, moves.before[kept], moves.after[kept]], 1) % 256 * 0x01010101

    counts = np.bincount(trees, minlength=len(places))
    team_starts = np.append(0, counts[order].reshape(-1, team_size).max(1).cumsum())
    teams, members = np.divmod(places[trees], team_size)
    steps = team_starts[teams] + np.arange(len(trees)) - (counts.cumsum() - counts)[trees]
    table = np.zeros((team_starts[-1], team_size, 4), np.uint32)  # from state 0 to state 0
    table[steps, members] = np.column_stack([scale_numbers * block_rows, repeated])

    states = max(2 * FANOUT, 1 << int(moves.states[moves.is_sweepable].max() - 1).bit_length())
    leaves = np.full((len(order), states), len(forest.values))
    enders, endings, reached = (a[moves.is_sweepable[moves.endings[0]]] for a in moves.endings)
    leaves[places[enders], endings] = reached
    targets = forest.first_targets[groups[:, 0]]
    return SweepTables(scale_columns, scales, table, team_starts, leaves, targets)


def _scales(columns: Array, thresholds: Array) -> tuple[Array, Array, Array, Array]:
    """The scales' columns and thresholds; and for each test, its scale and its rank there."""
    values, numbers = np.unique(thresholds, return_inverse=True)
    distinct, tests = np.unique(columns * len(values) + numbers, return_inverse=True)
    columns, numbers = np.divmod(distinct, max(len(values), 1))
    ranks = (np.arange(len(columns)) - columns.searchsorted(columns)) % _MOST_THRESHOLDS
    scales = (ranks == 0).cumsum() - 1
    lines = np.full((np.sum(ranks == 0), FANOUT, FANOUT), np.iinfo(values.dtype).max, values.dtype)
    lines[scales, *np.divmod(ranks, FANOUT)] = values[numbers]
    indexed = np.concatenate([lines[:, None, :, -1], lines], 1)
    return columns[ranks == 0], indexed, scales[tests], ranks[tests]
