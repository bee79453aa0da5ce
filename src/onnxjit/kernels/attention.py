"""Attention: a product, a row program and a second product, on a few rows at a time.

The scores of those rows never leave the cache. The row program is whatever the model computes
between its two products, so masks, biases and soft caps need no code here.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import decoding, rows, strides
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Job, Kernel, tasks_for
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.kernels.masking import Mask, is_moderate
from onnxjit.kernels.panels import pack_panel
from onnxjit.kernels.point import Point, wide_vector
from onnxjit.kernels.tile import CACHE_LINE, Operands, Tile
from onnxjit.tuning.cpu import Choice

_LEAST_BLOCK_ROWS = 12
_FEWEST_KEYS_TO_SKIP = 32


@dataclass(frozen=True)
class Attention(Kernel):
    score_tile: Tile
    value_tile: Tile
    head: Symbol
    depth: Symbol
    key: Symbol
    queries: E.Load
    """The start of a row."""
    keys: E.Expr
    """A function of head, depth and key."""
    score: E.Given
    weights: E.Expr
    """A function of head, row, key and the score."""
    values: E.Expr
    """A function of head, key and column."""
    epilogue: Epilogue
    choice: Choice
    past_keys: decoding.Past | None = None
    past_values: decoding.Past | None = None

    @property
    def store(self) -> E.Store:
        return self.epilogue.store

    def tasks(self) -> Size:
        per_score = self.depth.extent + self.epilogue.column.extent + 16
        scores = self.head.extent * (self.epilogue.row.extent + 8) * self.key.extent
        return tasks_for(
            self._units, scores * per_score // (2 * self.score_tile.lanes), self.choice.split
        )

    def operations(self) -> Size:
        scores = self.head.extent * self.epilogue.row.extent * self.key.extent
        return 2 * scores * (self.depth.extent + self.epilogue.column.extent)

    def scratch_bytes(self) -> Size:
        return self._offsets[-1] + rows.kept_bytes(self._kept, self.key)

    def emit(self, job: Job) -> None:
        origin, row = Point(job), self.epilogue.row
        origin.hoist(self.weights, [self.head, row, self.key], may_be_empty=[self.key])
        blocks = job.size(self._blocks)
        packed_head = k.Variable(job.inherited_group(self.head.extent, self._blocks))
        is_lone = k.as_value(job.size(row.extent)).eq(1) if self.may_decode else False
        may_skip, keys = job.scratch(k.BOOL), k.Variable(job.size(self.key.extent))
        for unit in k.loop(*job.share(self._units)):
            head = k.quotient(unit, blocks)
            point = origin.at({self.head: head})
            first_row = (unit - head * blocks) * self._block_rows
            height = k.smaller(self._block_rows, job.size(row.extent) - first_row)
            for is_decoding in k.both_ways(is_lone):
                if is_decoding:
                    matrices, loops = (
                        (self._query, self.keys, self.past_keys),
                        (self.key, self.depth),
                    )
                    decoding.score(point.at({row: 0}), *matrices, loops, self._region(job, 2))
                    continue
                with k.when(packed_head.value.ne(head)):
                    packed_head.value = head
                    self._pack_head(point)
                    if self._mask:
                        may_skip[0] = False
                        with k.when(job.size(self.key.extent) > _FEWEST_KEYS_TO_SKIP):
                            may_skip[0] = self._is_moderate(point)
                if self._mask:
                    keys.value = self._keys_in_view(
                        point, self._mask, may_skip[0], first_row, height
                    )
                self._score(point, first_row, height, keys.value)
            if self._mask:
                point.stops = {self.key: keys.value}
            with k.when(job.size(self.key.extent) > 0):
                self._weigh(point, first_row, height)
            for is_decoding in k.both_ways(is_lone):
                if is_decoding:
                    values = self.values, self.past_values, self.key
                    decoding.mix(point.at({row: 0}), *values, self._region(job, 2), self.epilogue)
                else:
                    self._mix(point, first_row, height, keys.value)

    def _is_moderate(self, point: Point) -> k.Value:
        keys, values = (
            (self.keys, (self.key, self.depth)),
            (self.values, (self.key, self.epilogue.column)),
        )
        queries = self._query, (self.epilogue.row, self.depth)
        return functools.reduce(
            operator.and_, (is_moderate(point, *matrix) for matrix in (queries, keys, values))
        )

    def _keys_in_view(
        self, point: Point, mask: Mask, may_skip: k.Value, first_row: k.Integer, height: k.Integer
    ) -> k.Value:
        """Of any row in the block. The last comes first, as it sees most under a causal mask."""
        row, keys = self.epilogue.row, point.job.size(self.key.extent)
        most = k.Variable(k.select(may_skip, 0, k.as_value(keys)))
        for countdown in k.loop(height if row in mask.highest.symbols else 1):
            with k.when(most.value < keys):
                seen = mask.keys_in_view(point.at({row: first_row + height - 1 - countdown}))
                most.value = k.larger(most.value, seen)
        return most.value

    def _pack_head(self, point: Point) -> None:
        matrices = (
            (self.keys, self.depth, self.key, self.score_tile),
            (self.values, self.key, self.epilogue.column, self.value_tile),
        )
        for number, (matrix, depth, column, tile) in enumerate(matrices):
            steps, columns = point.job.size(depth.extent), point.job.size(column.extent)
            for first in k.loop(0, columns, tile.width):
                span = column, first, k.smaller(first + tile.width, columns)
                panel = self._region(point.job, number) + first * steps
                pack_panel(point, matrix, (depth, 0, steps), span, panel, tile.width)

    def _score(self, point: Point, first_row: k.Integer, height: k.Integer, keys: k.Value) -> None:
        job, tile = point.job, self.score_tile
        depth, stride = job.size(self.depth.extent), job.size(self._row_stride)
        pointers = k.stack(k.I64, self._block_rows)
        for row in k.loop(self._block_rows):
            here = point.at({self.epilogue.row: first_row + k.smaller(row, height - 1)})
            pointers.set_pointer(row, here.address(self.queries))
        for first in k.loop(0, keys, tile.width):
            operands = Operands(height, pointers, self._region(job, 2) + first, stride)
            tile.multiply(operands, self._region(job, 0) + first * depth, depth)

    def _weigh(self, point: Point, first_row: k.Integer, height: k.Integer) -> None:
        """Replace each row of scores with its weights."""
        for row in k.loop(height):
            scores = self._region(point.job, 2) + row * point.job.size(self._row_stride)
            start = point.at({self.epilogue.row: first_row + row})
            start = rows.start_row(start, self._kept, self.key, self._offsets[-1])
            start.filled[self.score] = scores
            start.hoist(self.weights, [self.key])
            for here in start.over(self.key, wide_vector(self.key, self.weights)):
                scores[k.Lanes(here.lanes.start, here.lanes.width)] = here.value(self.weights)

    def _mix(self, point: Point, first_row: k.Integer, height: k.Integer, keys: k.Value) -> None:
        job, tile = point.job, self.value_tile
        pointers = k.stack(k.I64, self._block_rows)
        sums = k.stack(k.F32, self._block_rows * tile.width)
        for row in k.loop(self._block_rows):
            start = k.smaller(row, height - 1) * job.size(self._row_stride)
            pointers.set_pointer(row, self._region(job, 2) + start)
        for first in k.loop(0, job.size(self.epilogue.column.extent), tile.width):
            tile.multiply(
                Operands(height, pointers, sums),
                self._region(job, 1) + first * job.size(self.key.extent),
                keys,
            )
            self.epilogue.emit(point, sums, tile, first_row, height, first)

    def _region(self, job: Job, number: int) -> k.Pointer:
        """The packed keys (0), the packed values (1), or the block's scores (2)."""
        return job.scratch(k.F32, self._offsets[number])

    @cached_property
    def _offsets(self) -> list[Size]:
        """They follow a flag: whether the packed head allows masked keys to be skipped."""
        keys = dims.round_up(self.key.extent, self.score_tile.width) * self.depth.extent
        values = dims.round_up(self.epilogue.column.extent, self.value_tile.width) * self.key.extent
        scores = self._block_rows * self._row_stride
        return [CACHE_LINE + 4 * size for size in (0, keys, keys + values, keys + values + scores)]

    @cached_property
    def may_decode(self) -> bool:
        dense = strides.densest(strides.main_strides(self.keys, [self.key, self.depth]))
        return dense is self.depth and dims.equal(self.epilogue.row.extent, 1) != 0

    @cached_property
    def _mask(self) -> Mask | None:
        is_long = self.key.high >= _FEWEST_KEYS_TO_SKIP and self.epilogue.row.extent != 1
        return Mask.within(self.weights, self.score, self.key) if is_long else None

    @property
    def _query(self) -> E.Load:
        return E.Load(k.F32, self.queries.slot, self.queries.offset + self.depth)

    @cached_property
    def _kept(self) -> list[E.Expr]:
        return rows.worth_keeping(self.weights, self.key)

    @property
    def _row_stride(self) -> Size:
        """One vector more than needed, so that rows do not compete for the same cache sets."""
        return dims.round_up(self.key.extent, self.score_tile.width) + self.score_tile.lanes

    @property
    def _block_rows(self) -> int:
        whole_tiles = math.lcm(self.score_tile.rows, self.value_tile.rows)
        return -(-(self.choice.block or _LEAST_BLOCK_ROWS) // whole_tiles) * whole_tiles

    @property
    def _blocks(self) -> Size:
        return dims.ceildiv(self.epilogue.row.extent, self._block_rows)

    @property
    def _units(self) -> Size:
        return self.head.extent * self._blocks
