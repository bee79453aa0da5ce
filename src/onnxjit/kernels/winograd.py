"""Convolution by minimal filtering, along one axis or two, with any dilation.

The image is cut into *patches*. For a block of them, the inputs are transformed, each point of
the transform is a matrix product of its own, and the products are transformed back, all within
the cache. A patch whose result is not finite is computed again the plain way, because the
transforms would spread a NaN or an infinity to outputs that it does not belong to.

With int16 inputs and an `IntegerFilter` the results are exact.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.abreast import places_abreast
from onnxjit.kernels.base import CACHED_BYTES, Job, Kernel, blocks_to_share, tasks_for
from onnxjit.kernels.epilogue import Epilogue, prefetch_along
from onnxjit.kernels.minimal_filter import MinimalFilter
from onnxjit.kernels.patches import Axis, Patch, Patches
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import cut_into_panels
from onnxjit.kernels.tile import Operands, Tile, Turn
from onnxjit.tensor import Array
from onnxjit.tuning.cpu import Choice

_BLOCK_PATCHES = (1 << 20, 12), (4 << 20, 24), (math.inf, 36)
"""For weights of up to so many bytes."""


@dataclass(frozen=True)
class Winograd(Kernel):
    tile: Tile
    group: Symbol
    image: Symbol
    down: Axis
    across: Axis
    channel: Symbol
    """Runs within a group, as the epilogue's column does."""
    source: E.Expr
    """A function of the group, the image, the axes' sources and the channel."""
    transformed_slot: int
    plain_slot: int | None
    """Integers need no plain weights."""
    epilogue: Epilogue
    choice: Choice

    @staticmethod
    def pack(weights: Array, down: MinimalFilter, across: MinimalFilter, tile: Tile) -> list[Array]:
        """The transformed and the plain panels of [rows, columns, channels, groups, filters]."""
        matrices = weights.reshape(-1, *weights.shape[-2:]).swapaxes(0, 1)
        plain = cut_into_panels(matrices, tile.width).reshape(-1, matrices.shape[1], tile.width)
        matrix = np.kron(down.weight_matrix, across.weight_matrix).astype(np.float32)
        transformed = matrix @ plain.reshape(len(plain), matrix.shape[1], -1)
        if weights.dtype == k.F32:
            return [transformed, plain]
        panels = transformed.astype(weights.dtype).reshape(len(plain), -1, tile.width)
        return [tile.product.pack(panels, tile.width)]

    @property
    def store(self) -> E.Store:
        return self.epilogue.store

    def tasks(self) -> Size:
        products = (
            self._patches.count * self._points * self._panels * self.tile.width * self._channels
        )
        units, cycles = self._blocks * self._panels, products // (2 * self.tile.lanes)
        return tasks_for(self.group.extent * units, self.group.extent * cycles, self.choice.split)

    def operations(self) -> Size:
        loops = self.image, self.down.result, self.across.result, self.channel, self.epilogue.column
        taps = self.down.filter.taps * self.across.filter.taps
        return 2 * taps * self.group.extent * dims.product(loop.extent for loop in loops)

    def scratch_bytes(self) -> Size:
        return self._products_offset + 4 * self._block_patches * self._product_stride

    def emit(self, job: Job) -> None:
        origin = Point(job)
        loops = self.group, self.image, *self._space, self.channel, self.epilogue.column
        unsure = [axis.source for axis in (self.down, self.across) if axis.may_be_all_padding]
        for value in (self.source, self.epilogue.store.value):
            origin.hoist(value, loops, may_be_empty=unsure)
        has_inputs = origin.holds(source.most for source in unsure) if unsure else True
        inputs, products = (
            job.scratch(self._dtype),
            job.scratch(self.tile.product.total, self._products_offset),
        )
        rows = k.stack(k.I64, self._block_patches)
        patches, blocks = job.size(self._patches.count), job.size(self._blocks)
        all_blocks = self.group.extent * self._blocks
        for number, panel, is_new in job.share_of_groups(all_blocks, self._panels):
            group = 0 if self.group.extent == 1 else k.quotient(number, blocks)
            here, block = origin.at({self.group: group}), number - group * blocks
            first_column, stored = panel * self.tile.width, group * self._panels + panel
            start, stop = (k.quotient(patches * n, blocks) for n in (block, block + 1))
            for row in k.loop(self._block_patches):  # A tile's spare rows repeat the last.
                rows.set_pointer(
                    row, inputs + k.smaller(row, stop - start - 1) * self._input_stride
                )
            with k.when(is_new):
                self._transform_block(here, start, stop, has_inputs)
            for point in k.loop(self._points):
                self._prefetch(here, (start, stop), panel, point)
                self._multiply(job, rows, stop - start, (stored, point), products)
            for patch in self._patches.between(here, start, stop):
                memory = products + patch.number * self._product_stride
                probe = self._transform_outputs(memory)
                if self.plain_slot is not None:
                    with k.when(k.any_lane((probe * 0).ne(0)) & has_inputs):
                        self._compute_plainly(patch, memory, stored, self.plain_slot)
                self._finish(patch, memory, first_column)

    def _transform_block(
        self, origin: Point, start: k.Integer, stop: k.Integer, has_inputs: k.Value | bool
    ) -> None:
        inputs = origin.job.scratch(self._dtype)
        for may_read in k.both_ways(has_inputs):
            if may_read:
                for patch in self._patches.between(origin, start, stop):
                    self._transform_inputs(patch, inputs + patch.number * self._input_stride)
            else:
                for place in k.loop((stop - start) * self._input_stride):
                    inputs[place] = 0

    def _transform_inputs(self, patch: Patch, memory: k.Pointer) -> None:
        """They go by row of the transform, then by column, then by channel."""
        lanes, spacing, side = self._input_lanes, self._channel_stride, self.across.filter.points
        columns = [self.across.locate(patch.point.job, patch.left, n) for n in range(side)]
        if self._channels % lanes and self.down.filter.points > 1:
            for point in k.loop(self._points):  # Stale lanes might be subnormal, and so slow.
                memory[k.Lanes(point * spacing + self._channels // lanes * lanes, lanes)] = 0
        for row in k.loop(self.down.filter.points):
            y, is_row_inside = self.down.locate(patch.point.job, patch.top, row)
            for here in patch.point.at({self.down.source: y}).over(self.channel, lanes):
                values = [
                    k.select(
                        is_row_inside & is_inside,
                        here.at({self.across.source: x}).value(self.source),
                        0,
                    )
                    for x, is_inside in columns
                ]
                for number, value in enumerate(self.across.filter.transform_inputs(values)):
                    place = (row * side + number) * spacing + here.lanes.start
                    memory[k.Lanes(place, here.lanes.width)] = value
        if (down := self.down.filter).points > 1:
            for column in k.loop(0, side * spacing, spacing):
                for start in k.loop(column, column + self._channels, lanes):
                    _transform_in_place(
                        memory + start, side * spacing, down, lanes, down.transform_inputs
                    )

    def _multiply(
        self,
        job: Job,
        rows: k.Pointer,
        count: k.Integer,
        place: tuple[k.Integer, k.Integer],
        products: k.Pointer,
    ) -> None:
        tile, each, (panel, point) = self.tile, self.tile.product.depth_per_step, place
        steps = self._channels // each
        weights = job.buffer(self.transformed_slot, k.U8)
        weights += (panel * self._points + point) * (steps * tile.step_bytes)
        operands = Operands(count, rows, products + point * tile.width, self._product_stride)
        ahead = Turn(0, k.ceildiv(count, tile.rows)).fetch_after(weights, steps, tile.step_bytes)
        first_step = point * (self._channel_stride // each)
        tile.multiply(operands, weights, steps, first_step=first_step, ahead=ahead)

    def _prefetch(
        self, origin: Point, block: tuple[k.Integer, k.Integer], panel: k.Integer, point: k.Integer
    ) -> None:
        """The points share what the block's epilogue will touch, and the next block's inputs."""
        job, count = origin.job, block[1] - block[0]
        start, stop = (block[0] + k.quotient(count * n, self._points) for n in (point, point + 1))
        loops = self.group, self.image, self.down.result, self.across.result
        pixels = dims.product(loop.extent for loop in loops)
        with k.when(job.size(4 * pixels * self.epilogue.column.extent) > CACHED_BYTES):
            for patch in self._patches.between(origin, start, stop):
                for pixel in self._patches.outputs(patch):
                    self.epilogue.prefetch_row(pixel, self.tile, panel * self.tile.width)
        is_last = k.as_value(panel).eq(self._panels - 1)
        with k.when(is_last & (job.size(4 * pixels * self._channels) > CACHED_BYTES)):
            for patch in self._patches.between(origin, start + count, stop + count):
                for pixel in self._patches.new_inputs(patch):
                    along = self.across.source, self.channel
                    prefetch_along(pixel.at({self.channel: 0}), self.source, along, self._channels)

    def _transform_outputs(self, memory: k.Pointer) -> k.Value:
        """Returns a vector that is finite only if all of the results are."""
        lanes, width = self.tile.lanes, self.tile.width
        down, across = self.down.filter, self.across.filter
        if down.points > 1:
            for start in k.loop(0, across.points * width, lanes):
                _transform_in_place(
                    memory + start, across.points * width, down, lanes, down.transform_outputs
                )
        probe = k.Variable(k.literal(0, self.tile.product.total, lanes))
        for row in k.loop(down.outputs):
            for start in k.loop(0, width, lanes):
                line = memory + (row * across.points * width + start)
                first, *_, last = (
                    _transform_in_place(line, width, across, lanes, self._last_transform) * 2
                )
                probe.value += first + last  # between them, these two depend on every product
        return probe.value

    def _last_transform(self, products: Sequence[k.Value]) -> list[k.Value]:
        """Integers may have wrapped around, so an odd factor is undone by its inverse."""
        results = self.across.filter.transform_outputs(products)
        if (scale := self.down.filter.scale * self.across.filter.scale) == 1:
            return results
        shift = (scale & -scale).bit_length() - 1
        return [x * pow(scale >> shift, -1, 1 << 32) >> shift for x in results]

    def _compute_plainly(
        self, patch: Patch, memory: k.Pointer, number: k.Integer, slot: int
    ) -> None:
        width, down, across = self.tile.width, self.down.filter, self.across.filter
        taps = down.taps * across.taps
        panel = patch.point.job.buffer(slot, k.F32) + number * (taps * self._channels * width)
        for row in k.loop(down.outputs):
            for column in k.loop(across.outputs):
                total = k.Variable(k.literal(0, k.F32, width))
                for tap in k.loop(taps):
                    y, is_row_inside = self.down.locate(
                        patch.point.job, patch.top, row + tap // across.taps
                    )
                    x, is_inside = self.across.locate(
                        patch.point.job, patch.left, column + tap % across.taps
                    )
                    for here in patch.point.at({self.down.source: y, self.across.source: x}).over(
                        self.channel
                    ):
                        value = k.select(is_row_inside & is_inside, here.value(self.source), 0)
                        weights = panel[
                            k.Lanes((tap * self._channels + here.lanes.start) * width, width)
                        ]
                        total.value = k.fma(value, weights, total.value)
                memory[k.Lanes((row * across.points + column) * width, width)] = total.value

    def _finish(self, patch: Patch, memory: k.Pointer, first_column: k.Integer) -> None:
        job, epilogue, gap = patch.point.job, self.epilogue, self.across.dilation
        rows, columns = (
            self.down.outputs_inside(job, patch.top),
            self.across.outputs_inside(job, patch.left),
        )
        for filters in epilogue.across(patch.point, self.tile, first_column):
            filters.hoist(epilogue.store.value, self._space)
            count = min(
                places_abreast(epilogue.store.value, filters.lanes.width),
                self.across.filter.outputs,
            )
            for row in k.loop(rows):
                line = filters.at({self.down.result: patch.top + row * self.down.dilation})
                sums = memory + (
                    row * self.across.filter.points * self.tile.width
                    + filters.lanes.start
                    - first_column
                )
                for left in k.loop(0, columns, count):
                    xs = [left, *(k.smaller(left + n, columns - 1) for n in range(1, count))]
                    places = [
                        (
                            line.at({self.across.result: patch.left + x * gap}),
                            sums + x * self.tile.width,
                        )
                        for x in xs
                    ]
                    epilogue.finish(places, [self.across.result])

    @property
    def _space(self) -> list[Symbol]:
        return [self.down.source, self.across.source, self.down.result, self.across.result]

    @property
    def _dtype(self) -> k.DType:
        return self.tile.product.dtype

    @property
    def _input_lanes(self) -> int:
        return self.tile.target.vector_bytes // self._dtype.itemsize

    @property
    def _points(self) -> int:
        return self.down.filter.points * self.across.filter.points

    @property
    def _channels(self) -> int:
        return self.channel.high + 1

    @property
    def _channel_stride(self) -> int:
        """An odd number of vectors, so that the points do not compete for the same cache sets."""
        return (-(-self._channels // self._input_lanes) | (self._channels > 64)) * self._input_lanes

    @property
    def _input_stride(self) -> int:
        return self._points * self._channel_stride + self._input_lanes

    @property
    def _product_stride(self) -> int:
        return self._points * self.tile.width + self.tile.lanes

    @property
    def _products_offset(self) -> int:
        return self._dtype.itemsize * self._block_patches * self._input_stride

    @property
    def _panels(self) -> int:
        return -(-(self.epilogue.column.high + 1) // self.tile.width)

    @cached_property
    def _patches(self) -> Patches:
        return Patches(self.image, self.down, self.across)

    @cached_property
    def _block_patches(self) -> int:
        """Few, to stay in the nearest caches; but enough to be worth fetching the weights."""
        weight_bytes = (
            self._dtype.itemsize * self._points * self._channels * self._panels * self.tile.width
        )
        needed = next(patches for limit, patches in _BLOCK_PATCHES if weight_bytes <= limit)
        patches = self.choice.block or max(needed, 3 * self.tile.lanes // 2)
        return -(-patches // self.tile.rows) * self.tile.rows

    @cached_property
    def _blocks(self) -> Size:
        blocks = dims.ceildiv(self._patches.count, self._block_patches)
        return dims.minimum(blocks_to_share(blocks, self._panels), self._patches.count)


def _transform_in_place(
    memory: k.Pointer,
    stride: int,
    along: MinimalFilter,
    lanes: int,
    transform: Callable[[Sequence[k.Value]], list[k.Value]],
) -> list[k.Value]:
    results = transform([memory[k.Lanes(number * stride, lanes)] for number in range(along.points)])
    for number, result in enumerate(results):
        memory[k.Lanes(number * stride, lanes)] = result
    return results
