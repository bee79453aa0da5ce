"""Which trees of a forest to walk and which to sweep, and from how many rows on."""

import math
from typing import NamedTuple

import numpy as np

from onnxjit import jit as k
from onnxjit.kernels import tree_tables
from onnxjit.kernels.tree_tables import SweepTables, WalkTables
from onnxjit.tensor.trees import Forest

IN_FLIGHT = 8
"""How many walks, or vectors of a sweep, advance in turns to hide each other's latency."""
SWEPT_ROWS = 128

_MOST_WALKED_ROWS = 2048
_CACHED_BYTES = 256 * 1024
_CYCLES_PER_STEP = 1.5
_CYCLES_PER_RANK = 3
_CYCLES_PER_MOVE = 1.7


class Plan(NamedTuple):
    walk: WalkTables
    sweep: SweepTables | None
    block: int
    """How many rows go through all trees before the next do."""
    always_walked: int
    """How many of the first groups hold the trees that are too large to sweep."""
    least_swept_rows: int
    walked_row_cycles: int
    swept_row_cycles: int


def plan_forest(forest: Forest, row_bytes: int, target: k.Target) -> Plan:
    """`row_bytes` counts a row's keys and its scores."""
    moves = tree_tables.moves_of(forest)
    small, large = np.flatnonzero(moves.is_sweepable), np.flatnonzero(~moves.is_sweepable)
    most = int(np.bincount(forest.first_targets).max())
    size = math.ceil(most / math.ceil(most / IN_FLIGHT))
    walked = [tree_tables.in_groups(forest, trees, forest.depths, size) for trees in (large, small)]
    walk = tree_tables.walk_tables(forest, np.concatenate(walked))
    group_cycles = size * _CYCLES_PER_STEP * (walk.groups[:, 1] + 1)
    walking = int(group_cycles.sum())

    if moves.states[small].max(initial=0) > 1:
        swept = tree_tables.in_groups(forest, small, moves.states, IN_FLIGHT)
        team_size = IN_FLIGHT * target.vector_bytes // SWEPT_ROWS
        sweep = tree_tables.sweep_tables(forest, moves, swept, team_size, SWEPT_ROWS)
        each_row = group_cycles[: len(walked[0])].sum() + swept.size
        each_row += _CYCLES_PER_RANK * len(sweep.scales)
        each_block = _CYCLES_PER_MOVE * IN_FLIGHT * len(sweep.moves)
        sweeping = math.ceil(each_row + each_block / SWEPT_ROWS)
        # Large trees want long blocks, so sweeping a few small ones must gain a good deal.
        if sweeping < 0.75 * walking:
            least_rows = math.ceil(each_block / (walking - each_row))
            return Plan(walk, sweep, SWEPT_ROWS, len(walked[0]), least_rows, walking, sweeping)
    block = SWEPT_ROWS * max(min(_CACHED_BYTES // row_bytes, _MOST_WALKED_ROWS) // SWEPT_ROWS, 1)
    return Plan(walk, None, block, 0, 0, walking, walking)
