"""Attention: a product, a row program and a second product, on a few rows at a time.

The scores of those rows never leave the cache. The row program is whatever the model computes
between its two products, so masks, biases and soft caps need no code here. A softmax takes the keys
a span at a time, and any other program takes whole rows.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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
from onnxjit.kernels.softmax import OnlineRows, Softmax
from onnxjit.kernels.tile import CACHE_LINE, Operands, Tile, Turn
from onnxjit.tuning.cpu import Choice

_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 12, 48
_NEAR_BYTES = 512 << 10
"""A head with more keys and values than this has to fetch them, so its blocks have more rows."""
_FEWEST_KEYS_TO_SKIP = 32
_SPAN = 384
"""A multiple of the width of every tile and vector."""
_KEYS, _VALUES, _SCORES, _SUMS = range(4)
"""The regions of the scratch memory."""


class _Block(NamedTuple):
    point: Point
    """Knows the head."""
    first_row: k.Integer
    height: k.Integer
    is_lone: k.Value | bool
    """Whether it is the only row, and so is decoded without packing."""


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
        block_rows = job.size(self._block_rows)
        is_lone = k.as_value(job.size(row.extent)).eq(1) if self.may_decode else False
        may_skip, keys = job.scratch(k.BOOL), job.size(self.key.extent)
        first, end = k.Variable(0), k.Variable(keys)
        for head, number, is_new in job.share_of_groups(self.head.extent, self._blocks):
            first_row = number * block_rows
            height = k.smaller(block_rows, job.size(row.extent) - first_row)
            block = _Block(origin.at({self.head: head}), first_row, height, is_lone)
            with k.when(~k.as_value(is_lone)):
                with k.when(is_new):
                    self._pack_head(block.point)
                    if self._mask:
                        may_skip[0] = False
                        with k.when(keys > _FEWEST_KEYS_TO_SKIP):
                            may_skip[0] = self._is_moderate(block.point)
                if self._mask:
                    first.value, end.value = self._keys_in_view(block, self._mask, may_skip[0])
            self._attend(block, *((first.value, end.value) if self._mask else (0, keys)))

    def _attend(self, block: _Block, first: k.Integer, end: k.Integer) -> None:
        online = OnlineRows(self._online, self._most_rows) if self._online else None
        if online:
            online.restart(block.height)
        for start, stop in self._spans(block, first, end):
            part = block._replace(point=block.point.at({}))
            if self._mask or self._has_spans:
                part.point.spans = {self.key: (start, stop)}
            has_sums = self._has_spans and start > first
            self._score(block, start, stop)
            with k.when(end > 0):
                if online:
                    self._weigh_online(part, online, start, has_sums)
                else:
                    self._weigh_whole_rows(part, start)
            with k.when(~k.as_value(block.is_lone)):
                self._mix(block, start, stop, has_sums)
        self._finish(block, online, end)

    def _spans(
        self, block: _Block, first: k.Integer, end: k.Integer
    ) -> Iterator[tuple[k.Integer, k.Integer]]:
        """Even with no keys there is one, which clears the sums."""
        if not self._has_spans:
            yield first, end
            return
        limit = k.larger(end, 1)
        length = k.select(block.is_lone, k.as_value(limit), _SPAN)
        for start in k.loop(first, limit, length):
            yield start, k.smaller(start + length, end)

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
        self, block: _Block, mask: Mask, may_skip: k.Value
    ) -> tuple[k.Value, k.Value]:
        """The first and the end, for all rows. Under a window, the outer rows see furthest."""
        point, top, height, _ = block
        row, keys = self.epilogue.row, k.as_value(point.job.size(self.key.extent))
        first = k.Variable(k.select(may_skip, keys, 0))
        end = k.Variable(k.select(may_skip, 0, keys))
        for n in k.loop(height if row in mask.highest.symbols else 1):
            with k.when(first.value > 0):
                first.value = k.smaller(first.value, mask.start_of_view(point.at({row: top + n})))
            with k.when(end.value < keys):
                seen = mask.end_of_view(point.at({row: top + height - 1 - n}))
                end.value = k.larger(end.value, seen)
        return first.value - first.value % self.score_tile.width, end.value

    def _pack_head(self, point: Point) -> None:
        matrices = (
            (self.keys, self.depth, self.key, self.score_tile),
            (self.values, self.key, self.epilogue.column, self.value_tile),
        )
        for region, (matrix, depth, column, tile) in zip((_KEYS, _VALUES), matrices, strict=True):
            steps, columns = point.job.size(depth.extent), point.job.size(column.extent)
            for first in k.loop(0, columns, tile.width):
                span = column, first, k.smaller(first + tile.width, columns)
                panel = self._region(point.job, region) + first * steps
                pack_panel(point, matrix, (depth, 0, steps), span, panel, tile.width)
                self._finish_panel(tile, panel, steps)

    def _finish_panel(self, tile: Tile, panel: k.Pointer, terms: k.Integer) -> None:
        """Give a panel of floats the tile's format, in place."""

    def _factors(self, job: Job, row: k.Integer, floats: k.Pointer, terms: k.Integer) -> k.Pointer:
        """A row of the block in the tiles' format."""
        return floats

    def _score(self, block: _Block, start: k.Integer, stop: k.Integer) -> None:
        point, first_row, height, is_lone = block
        job, tile, row = point.job, self.score_tile, self.epilogue.row
        depth, stride = job.size(self.depth.extent), job.size(self._row_stride)
        scores = self._region(job, _SCORES)
        for is_decoding in k.both_ways(is_lone):
            if is_decoding:
                scores[k.Lanes(job.size(self.key.extent), tile.lanes)] = 0  # the last vector's rest
                matrices = self._query, self.keys, self.past_keys
                decoding.score(point.at({row: 0}), *matrices, (self.key, self.depth), scores)
                continue
            pointers = k.stack(k.I64, self._most_rows)
            for number in k.loop(job.size(self._block_rows)):
                here = point.at({row: first_row + k.smaller(number, height - 1)})
                query = self._factors(job, number, here.address(self.queries), depth)
                pointers.set_pointer(number, query)
            steps = k.ceildiv(depth, tile.product.depth_per_step)
            for first in k.loop(start, stop, tile.width):
                operands = Operands(height, pointers, scores + (first - start), stride)
                panel = self._region(job, _KEYS) + first * depth
                turn = Turn(0, k.ceildiv(height, tile.rows))
                ahead = turn.fetch_after(panel.view(k.U8), steps, tile.step_bytes)
                tile.multiply(operands, panel, steps, ahead=ahead)

    def _rows(
        self, block: _Block, start: k.Integer
    ) -> Iterator[tuple[k.Integer, Point, k.Pointer]]:
        """Each row, with where its score of key 0 would lie in the span from `start`."""
        job = block.point.job
        for row in k.loop(block.height):
            point = block.point.at({self.epilogue.row: block.first_row + row})
            scores = self._region(job, _SCORES) + (row * job.size(self._row_stride) - start)
            yield row, point, scores

    def _weigh_whole_rows(self, block: _Block, first: k.Integer) -> None:
        for _, point, scores in self._rows(block, first):
            start = rows.start_row(point, self._kept, self.key, self._offsets[-1])
            start.filled[self.score] = scores
            start.hoist(self.weights, [self.key])
            for here in start.over(self.key, wide_vector(self.key, self.weights)):
                scores[k.Lanes(here.lanes.start, here.lanes.width)] = here.value(self.weights)

    def _weigh_online(
        self, block: _Block, online: OnlineRows, start: k.Integer, has_sums: k.Value | bool
    ) -> None:
        """In two loops, so that no row waits for its own peak."""
        for row, point, scores in self._rows(block, start):
            point.filled = {self.score: scores}
            online.find_peak(point, row, scores)
        for row, point, scores in self._rows(block, start):
            factor = online.exponentiate(point, row, scores)
            with k.when(has_sums):
                self._scale_sums(point.job, row, factor)

    def _mix(
        self, block: _Block, start: k.Integer, stop: k.Integer, has_sums: k.Value | bool
    ) -> None:
        job, tile = block.point.job, self.value_tile
        pointers = k.stack(k.I64, self._most_rows)
        for row in k.loop(job.size(self._block_rows)):
            offset = k.smaller(row, block.height - 1) * job.size(self._row_stride)
            weights = self._factors(job, row, self._region(job, _SCORES) + offset, stop - start)
            pointers.set_pointer(row, weights)
        each, keys = tile.product.depth_per_step, job.size(self.key.extent)
        for first, sums in self._panels_of_sums(job):
            panel = self._region(job, _VALUES) + (first * keys + start * (tile.width // each))
            operands = Operands(block.height, pointers, sums, adds=has_sums)
            tile.multiply(operands, panel, k.ceildiv(stop - start, each))

    def _finish(self, block: _Block, online: OnlineRows | None, keys: k.Integer) -> None:
        point, first_row, height, is_lone = block
        job, scale = point.job, k.Variable(k.literal(1, k.F32))
        if online:
            with k.when(keys > 0):
                for row, here, _ in self._rows(block, 0):
                    scale.value = online.scale(here, row)
                    with k.when(~k.as_value(is_lone)):
                        self._scale_sums(job, row, scale.value)
        for is_decoding in k.both_ways(is_lone):
            if is_decoding:
                values = self.values, self.past_values, self.key
                weights = self._region(job, _SCORES), scale.value
                decoding.mix(point.at({self.epilogue.row: 0}), *values, *weights, self.epilogue)
                continue
            for first, sums in self._panels_of_sums(job):
                self.epilogue.emit(point, sums, self.value_tile, first_row, height, first)

    def _scale_sums(self, job: Job, row: k.Integer, factor: k.Value) -> None:
        width = self.value_tile.width
        for _, sums in self._panels_of_sums(job):
            sums[k.Lanes(row * width, width)] *= factor

    def _panels_of_sums(self, job: Job) -> Iterator[tuple[k.Integer, k.Pointer]]:
        for first in k.loop(0, job.size(self.epilogue.column.extent), self.value_tile.width):
            yield first, self._region(job, _SUMS) + first * job.size(self._block_rows)

    def _region(self, job: Job, number: int) -> k.Pointer:
        return job.scratch(k.F32, self._offsets[number])

    @cached_property
    def _offsets(self) -> list[Size]:
        """They follow a flag: whether the packed head allows masked keys to be skipped."""
        keys = dims.round_up(self.key.extent, self.score_tile.width)
        columns = dims.round_up(self.epilogue.column.extent, self.value_tile.width)
        scores = dims.maximum(self._block_rows * self._row_stride, keys + self.score_tile.lanes)
        sizes = (
            keys * self.depth.extent,
            columns * self.key.extent,
            scores,
            self._block_rows * columns,
        )
        return [CACHE_LINE + 4 * size for size in itertools.accumulate(sizes, initial=0)]

    @cached_property
    def may_decode(self) -> bool:
        dense = strides.densest(strides.main_strides(self.keys, [self.key, self.depth]))
        return dense is self.depth and dims.equal(self.epilogue.row.extent, 1) != 0

    @cached_property
    def _mask(self) -> Mask | None:
        is_long = self.key.high >= _FEWEST_KEYS_TO_SKIP and self.epilogue.row.extent != 1
        softmax = Softmax.within(self.weights, self.key)
        return Mask.over(softmax, self.score) if softmax and is_long else None

    @cached_property
    def _online(self) -> Softmax | None:
        softmax = Softmax.within(self.weights, self.key)
        return softmax if softmax and softmax.scale else None

    @property
    def _has_spans(self) -> bool:
        return self._online is not None and self.key.high >= _SPAN

    @property
    def _query(self) -> E.Load:
        return E.Load(k.F32, self.queries.slot, self.queries.offset + self.depth)

    @cached_property
    def _kept(self) -> list[E.Expr]:
        return [] if self._online else rows.worth_keeping(self.weights, self.key)

    @property
    def _row_stride(self) -> Size:
        """One vector more than needed, so that rows do not compete for the same cache sets."""
        keys = dims.minimum(self.key.extent, _SPAN) if self._online else self.key.extent
        return dims.round_up(keys, self.score_tile.width) + self.score_tile.lanes

    @cached_property
    def _block_rows(self) -> Size:
        whole_tiles = math.lcm(self.score_tile.rows, self.value_tile.rows)
        head_bytes = 4 * self.key.extent * (self.depth.extent + self.epilogue.column.extent)
        wanted = dims.minimum(_LEAST_BLOCK_ROWS * (1 + head_bytes // _NEAR_BYTES), _MOST_BLOCK_ROWS)
        usual = wanted if self._online else _LEAST_BLOCK_ROWS
        return dims.round_up(self.choice.block or usual, whole_tiles)

    @property
    def _most_rows(self) -> int:
        return int(dims.bounds(self._block_rows)[1])

    @property
    def _blocks(self) -> Size:
        return dims.ceildiv(self.epilogue.row.extent, self._block_rows)

    @property
    def _units(self) -> Size:
        return self.head.extent * self._blocks
