"""Forests. The code does not depend on the trees, which are tables, and no test is a jump.

Few rows *walk* from root to leaf, several trees at a time. A block of many rows *sweeps* each
small tree: its keys become byte-sized ranks, and every branch is put to whole vectors of rows.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from functools import cached_property
from itertools import chain

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.jit import lookup
from onnxjit.kernels import functions, tree_tables
from onnxjit.kernels.base import Job, tasks_for
from onnxjit.kernels.dense import DenseKernel, implements
from onnxjit.kernels.tree_plan import IN_FLIGHT, Plan, plan_forest
from onnxjit.kernels.tree_tables import FANOUT, RANK_BIAS, SweepTables
from onnxjit.tensor import Array
from onnxjit.tensor.reduction import identity
from onnxjit.tensor.trees import Forest

_ROWS_RANKED_TOGETHER = 32
_DEEPEST_BLIND_WALK = 8
"""In deeper trees it pays to look after each step whether every walk has ended."""


class _Table(IntEnum):
    VALUES = 0
    SLOTS = auto()
    WALK_GROUPS = auto()
    SCALE_COLUMNS = auto()
    SCALES = auto()
    MOVES = auto()
    TEAM_STARTS = auto()
    ENDINGS = auto()
    SWEEP_TARGETS = auto()


@implements(Forest)
class ScoreTrees(DenseKernel[Forest]):
    """A block's totals are [rows, width] if leaves are vectors, and otherwise [targets, rows]."""

    def tables(self) -> Sequence[Array]:
        values, (walk, sweep, *_) = tree_tables.leaf_values(self.op, self._width), self._plan
        if sweep is None:
            return values, walk.slots, walk.groups
        endings = values[sweep.leaves] if self._width == 1 else sweep.leaves * self._width
        return (
            *(values, walk.slots, walk.groups, sweep.scale_columns, sweep.scales, sweep.moves),
            *(sweep.team_starts, endings, sweep.group_targets),
        )

    def tasks(self) -> Size:
        rows, plan = self.result.shape[0], self._plan
        cycles = dims.choose(self._sweeps, plan.swept_row_cycles, plan.walked_row_cycles)
        return tasks_for(dims.ceildiv(rows, self._unit), rows * cycles)

    def scratch_bytes(self) -> Size:
        scales = 0 if self._plan.sweep is None else len(self._plan.sweep.scales)
        return self._totals_bytes + (IN_FLIGHT + scales) * self._block

    def emit(self, job: Job) -> None:
        plan, rows, unit = self._plan, self.result.shape[0], job.size(self._unit)
        first, last = job.share(dims.ceildiv(rows, self._unit))
        stop = k.smaller(last * unit, job.size(rows))
        for start in k.loop(first * unit, stop, self._block):
            count = k.smaller(stop - start, self._block)
            keys = self.source(job, 0) + start * job.size(self.sources[0].shape[1])
            self._clear(job, count)
            walked = k.Variable(len(plan.walk.groups))
            if plan.sweep is not None and self._sweeps != 0:
                with k.when(count >= plan.least_swept_rows):
                    self._rank(job, plan.sweep, keys, count)
                    self._sweep(job, plan.sweep, count)
                    walked.value = plan.always_walked
            for group in k.loop(walked.value):
                self._walk(job, group, keys, count)
            self._deliver(job, start, count)

    def _walk(self, job: Job, group: k.Integer, keys: k.Pointer, count: k.Integer) -> None:
        """A group of few trees takes several rows at a time, to have as many walks under way."""
        together = max(IN_FLIGHT // self._plan.walk.group_size, 1)
        rest = count - count % together
        for row in k.loop(0, rest, together):
            self._walk_rows(job, group, keys, [row + n for n in range(together)])
        for row in k.loop(rest, count) if together > 1 else ():
            self._walk_rows(job, group, keys, [row])

    def _walk_rows(
        self, job: Job, group: k.Integer, keys: k.Pointer, rows: Sequence[k.Integer]
    ) -> None:
        walk, stride = self._plan.walk, job.size(self.sources[0].shape[1])
        slots = self.table(job, _Table.SLOTS, walk.slots.dtype) + 2 * walk.leaves
        links = slots.view(np.dtype(f"i{slots.dtype.itemsize}")) + 1
        target, depth = (self.table(job, _Table.WALK_GROUPS, k.I64)[2 * group + n] for n in (0, 1))
        roots = [group * walk.group_size + member for member in range(walk.group_size)]
        places = [list(map(k.Variable, roots)) for _ in rows]
        first_row, left = keys + rows[0] * stride, k.Variable(depth)
        with k.when(depth > 0), k.forever() as leave_if:
            for number, own in enumerate(places):
                for place in own:
                    link = links[2 * place.value].to(k.I64)
                    key = (first_row + (link & (1 << walk.column_bits) - 1))[number * stride]
                    exceeds = key.to(slots.dtype) > slots[2 * place.value]
                    place.value = (link >> walk.column_bits) + exceeds.to(k.I64)
            left.value -= 1
            leave_if(left.value.eq(0))
            if walk.groups[:, 1].max() > _DEEPEST_BLIND_WALK:
                leave_if(functools.reduce(operator.and_, (p.value for p in chain(*places))) < 0)
        values = self.table(job, _Table.VALUES, self.result.dtype) + walk.leaves * self._width
        for row, own in zip(rows, places, strict=True):
            leaves = [links[2 * place.value].to(k.I64) >> walk.column_bits for place in own]
            self._add(job, target, row, [values + leaf * self._width for leaf in leaves])

    def _rank(self, job: Job, sweep: SweepTables, keys: k.Pointer, count: k.Integer) -> None:
        """Fill each scale's row of bytes with how many of its thresholds the keys exceed."""
        stride = job.size(self.sources[0].shape[1])
        for start in k.loop(0, count, _ROWS_RANKED_TOGETHER):
            stop = k.smaller(start + _ROWS_RANKED_TOGETHER, count)
            for number in k.loop(len(sweep.scales)):
                column = keys + self.table(job, _Table.SCALE_COLUMNS, k.I64)[number]
                scale = self.table(job, _Table.SCALES, keys.dtype) + number * sweep.scales[0].size
                ranks, pivots = self._ranks(job) + number * self._block, scale[k.Lanes(0, FANOUT)]
                for row in k.loop(start, stop):
                    key = column[row * stride]
                    passed = lookup.count_lanes(key > pivots) * FANOUT
                    rest = lookup.count_lanes(key > scale[k.Lanes(FANOUT + passed, FANOUT)])
                    ranks[row] = (passed + rest - RANK_BIAS).to(k.I8)

    def _sweep(self, job: Job, sweep: SweepTables, count: k.Integer) -> None:
        endings, team_size = job.scratch(k.I8, self._totals_bytes), sweep.moves.shape[1]
        teams = IN_FLIGHT // team_size
        for group in k.loop(len(sweep.group_targets)):
            for team in k.loop(teams):
                states = self._make_moves(job, group * teams + team, team_size)
                for number, state in enumerate(states):
                    start = team * team_size * self._block + number * state.lanes
                    endings[k.Lanes(start, state.lanes)] = state
            self._add_endings(job, sweep, group, endings.view(k.U8), count)

    def _make_moves(self, job: Job, team: k.Integer, team_size: int) -> list[k.Value]:
        """The final states of all rows of the block, for each tree of a team in turn."""
        width, starts = self.target.vector_bytes, self.table(job, _Table.TEAM_STARTS, k.I64)
        vectors = [k.Lanes(start, width) for start in range(0, self._block, width)]
        states = [
            [k.Variable(k.literal(0, k.I8, width)) for _ in vectors] for _ in range(team_size)
        ]
        for step in k.loop(starts[team], starts[team + 1]):
            for member, own in enumerate(states):
                move = self.table(job, _Table.MOVES, k.U32) + 4 * (step * team_size + member)
                ranks = self._ranks(job) + move[0]
                cut, before, after = (move[n].spread(width // 4).view(k.I8) for n in (1, 2, 3))
                for state, lanes in zip(own, vectors, strict=True):
                    state.set_if(state.value.eq(before) & (ranks[lanes] > cut), after)
        return [state.value for state in chain(*states)]

    def _add_endings(
        self, job: Job, sweep: SweepTables, group: k.Integer, endings: k.Pointer, count: k.Integer
    ) -> None:
        dtype, states, width = self.result.dtype, sweep.leaves.shape[1], self.target.lanes
        target = self.table(job, _Table.SWEEP_TARGETS, k.I64)[group]
        table = self.table(job, _Table.ENDINGS, dtype if self._width == 1 else k.I64)
        table += group * IN_FLIGHT * states
        if self._width == 1 and states <= lookup.register_table_size(self.target, dtype):
            totals = job.scratch(dtype) + target * self._block
            for member in k.loop(IN_FLIGHT):
                values = [
                    table[k.Lanes(member * states + n, width)] for n in range(0, states, width)
                ]
                for lanes in k.vectors(0, count, width, whole=True):
                    ended = (endings + member * self._block)[lanes].to(k.I32)
                    totals[lanes] = self._combined([totals[lanes], lookup.look_up(values, ended)])
            return
        for row in k.loop(count):
            found = [
                table + member * states + (endings + member * self._block)[row]
                for member in range(IN_FLIGHT)
            ]
            if self._width > 1:
                found = [self.table(job, _Table.VALUES, dtype) + offset[0] for offset in found]
            self._add(job, target, row, found)

    def _add(self, job: Job, target: k.Value, row: k.Integer, leaves: Sequence[k.Pointer]) -> None:
        """In order, so that classes with equally many equal votes get exactly equal totals."""
        totals = self._totals(job, target, row)
        for lanes in self._leaf_vectors():
            totals[lanes] = self._combined(values[lanes] for values in (totals, *leaves))

    def _combined(self, values: Iterable[k.Value]) -> k.Value:
        combine = functools.partial(functions.apply, self.op.combine, self.result.dtype)
        return functools.reduce(combine, values)

    def _clear(self, job: Job, count: k.Integer) -> None:
        nothing, width = identity(self.op.combine, self.result.dtype), self.target.lanes
        for target in k.loop(self._targets if self._width == 1 else 1):
            for lanes in k.vectors(0, count * self._width, width, whole=True):
                self._totals(job, target, 0)[lanes] = nothing

    def _deliver(self, job: Job, start: k.Integer, count: k.Integer) -> None:
        width = 1 if self._width == 1 else min(self._width, self._lanes)
        for row in k.loop(count):
            scores = self.destination(job) + (start + row) * self._targets
            for lanes in k.vectors(0, self._targets, width):
                scores[lanes] = self._totals(job, lanes.start, row)[lanes.at(0)]

    def _totals(self, job: Job, target: k.Integer, row: k.Integer) -> k.Pointer:
        offset = target * self._block + row if self._width == 1 else row * self._width + target
        return job.scratch(self.result.dtype) + offset

    def _ranks(self, job: Job) -> k.Pointer:
        return job.scratch(k.I8, self._totals_bytes + IN_FLIGHT * self._block)

    def _leaf_vectors(self) -> Iterable[k.Lanes]:
        return k.vectors(0, self._width, min(self._width, self._lanes), whole=True)

    @property
    def _targets(self) -> int:
        return dims.typical(self.result.shape[1])

    @property
    def _lanes(self) -> int:
        return self.target.vector_bytes // self.result.dtype.itemsize

    @property
    def _width(self) -> int:
        """How many values a leaf has, once padded to whole vectors."""
        given: int = self.op.values.shape[1]
        return min(1 << (given - 1).bit_length(), -(-given // self._lanes) * self._lanes)

    @property
    def _block(self) -> int:
        return self._plan.block

    @property
    def _totals_bytes(self) -> int:
        return self._block * max(self._width, self._targets) * self.result.dtype.itemsize

    @property
    def _sweeps(self) -> Size:
        if self._plan.sweep is None:
            return 0
        return dims.at_most(self._plan.least_swept_rows, self.result.shape[0])

    @property
    def _unit(self) -> Size:
        """Tasks share rows in multiples of this."""
        return dims.choose(self._sweeps, self._block, 1)

    @cached_property
    def _plan(self) -> Plan:
        arrays = self.sources[0], self.result
        row_bytes = sum(dims.typical(shape[1]) * dtype.itemsize for shape, dtype in arrays)
        return plan_forest(self.op, row_bytes, self.target)
