"""Choosing and setting up the kernel of a convolution."""

from dataclasses import dataclass

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size, Symbol
from onnxjit.fuse.graph import Demand
from onnxjit.fuse.groups import Group
from onnxjit.jit import Target
from onnxjit.kernels import strides
from onnxjit.kernels.depthwise import Depthwise
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.left_rows import Rows, run_of
from onnxjit.kernels.minimal_filter import MinimalFilter
from onnxjit.kernels.panels import Computed
from onnxjit.kernels.patches import Axis
from onnxjit.kernels.tile import Tile
from onnxjit.kernels.winograd import Winograd
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.feeders import feed, find_feeder
from onnxjit.lower.filters import choose_filters, usable_filters
from onnxjit.lower.padding import share_in_the_image
from onnxjit.lower.placement import weight_buffer
from onnxjit.lower.product_plans import Factors, plan_product, plan_skipping
from onnxjit.lower.prologue import computed_rows, stored_rows, suits_a_prologue
from onnxjit.lower.reader import Reader, margins
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.lower.weights import packed, product_with
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.traversal import evaluate_fixed
from onnxjit.tuning.cpu import Choice

_MOST_EXACT_TAPS = 256
"""Sums of this many products of bytes stay below 2**24."""
_SMALL_GROUPS = 2, 4, 8


def lower_convolution(
    storage: Storage, choice: Choice, *, group: Group, target: Target
) -> Launch | None:
    conv = group.path[0]
    assert isinstance(conv.op, Conv)
    lowering = _Convolution(
        storage, group, target, choice, storage.reader(), conv.op, *conv.sources
    )
    if takes_depthwise_kernel(conv.op, lowering.x, lowering.weights, target):
        return lowering.depthwise()
    columns = conv.shape[-1] // conv.op.groups
    tile = Tile.fitting(target, product_with(target, *conv.sources[:2]), columns, choice.vectors)
    if choice.filter_points in (None, (1, 1)):
        filters = (
            None
            if choice.filter_points
            else choose_filters(conv, tile, lowering.direct_speed(tile))
        )
        return lowering.direct(tile) if filters is None else lowering.winograd(tile, *filters)
    asked = (
        pair
        for pair in usable_filters(conv)
        if tuple(f.points for f in pair) == choice.filter_points
    )
    return next((lowering.winograd(tile, *pair) for pair in asked), None)


def takes_depthwise_kernel(op: Conv, x: T.Tensor, weights: T.Tensor, target: Target) -> bool:
    if not (weights.is_fixed and op.groups > 1 and x.dtype in (T.F32, T.U8, T.I8)):
        return False
    group, channels = map(dims.typical, weights.shape[-2:])
    fits_a_vector = (
        group in _SMALL_GROUPS
        and group <= target.lanes
        and (target.has_masks or channels % target.lanes == 0)
    )
    if channels != group * op.groups or not (group == 1 or (fits_a_vector and x.dtype == T.F32)):
        return False
    return x.dtype == T.F32 or dims.typical(weights.size) // op.groups <= _MOST_EXACT_TAPS


@dataclass
class _Convolution:
    storage: Storage
    group: Group
    target: Target
    choice: Choice
    reader: Reader
    op: Conv
    x: T.Tensor
    weights: T.Tensor
    fill: T.Tensor

    @property
    def shape(self) -> dims.Shape:
        return self.group.path[0].shape

    def direct_speed(self, tile: Tile) -> float:
        """Of the direct kernel, over that of a plain product."""
        skips = self.op.groups == 1 and plan_skipping(tile, self._factors(self.weights.shape[-2]))
        return skips.gain if skips else 1

    def direct(self, tile: Tile) -> Launch:
        """As a matrix product with a row for each output pixel, read in place through pointers."""
        op, reader = self.op, self.reader
        *window, channels, filters = self.weights.shape
        has_prologue = self._reads_one_pixel and suits_a_prologue(self.storage, self.x)
        if not has_prologue and self.weights.is_fixed and self._taps_are_adjacent():
            window, channels = [*window[:-1], 1], window[-1] * channels
        batch, row = (
            dims.counter("batch", op.groups),
            dims.counter("row", dims.product(self.shape[:-1])),
        )
        tap, depth = dims.counter("tap", dims.product(window)), dims.counter("depth", channels)
        column = dims.counter("column", filters // op.groups)
        image, *pixel = dims.unflatten_index(row, self.shape[:-1])
        offsets = dims.unflatten_index(tap, window)
        place = op.source_pixel(pixel, offsets)
        [group] = dims.unflatten_index(batch, [op.groups])
        filter_ = group * column.extent + column

        left: Rows
        if has_prologue:
            left = computed_rows(reader, self.x, (image, *place), depth)
        else:
            start = image, *place, group * channels
            left = stored_rows(self.storage, reader, self.x, start, run_of(self.shape[:-1]))
        if inside := self._margins(place):
            left = Rows(left.start, left.run, inside, self._padding_slot(channels))
        factors = self._factors(channels)
        plan = plan_product(tile, self.choice, factors, row.extent, is_batched=op.groups > 1)
        tile, weights = plan.tile, plan.weights
        if weights.is_fixed:
            matrices = evaluate_fixed(weights).reshape(-1, op.groups, dims.typical(column.extent))
            right = packed(reader, tile, matrices.swapaxes(0, 1), dims.typical(tap.extent))
        else:
            right = Computed(reader.read(self.weights, (*offsets, depth, filter_)), tap, depth)
        at, loops = (image, *pixel, filter_), (batch, row, column)
        epilogue = lower_epilogue(self.storage, reader, self.group, at, loops, tile.lanes)
        kernel = Gemm(tile, batch, tap, depth, left, right, epilogue, self.choice)
        return reader.launch(plan.kernel(kernel, reader))

    def depthwise(self) -> Launch:
        op, reader = self.op, self.reader
        *rows, taps, group, channels = map(dims.typical, self.weights.shape)
        line, x = (
            dims.counter("line", dims.product(self.shape[:-2])),
            dims.counter("x", self.shape[-2]),
        )
        channel, tap_row = (
            dims.counter("channel", channels),
            dims.counter("tap_row", dims.product(rows)),
        )
        reach = dims.counter("reach", op.before[-1] + self.x.shape[-2] + op.after[-1])
        image, *pixel = dims.unflatten_index(line, self.shape[:-2])
        *place, _ = op.source_pixel([*pixel, 0], [*dims.unflatten_index(tap_row, rows), 0])
        place.append(reach - op.before[-1])
        placement = self.storage.stored(self.x, Demand.ROWS)
        feeder = find_feeder(self.storage, self.x)
        for operand in feeder.operands if feeder else ():
            reader.slot(operand)
        start = reader.load(self.x, placement, (image, *place, 0))
        passes = Depthwise.pack(evaluate_fixed(self.weights))
        slots = self._padding_slot(channels), group, reader.slot(weight_buffer(passes))
        at, loops = (image, *pixel, x, channel), (line, x, channel)
        end = lower_epilogue(self.storage, reader, self.group, at, loops, 2 * self.target.lanes)
        steps = taps, op.strides[-1], op.dilations[-1]
        source = reach, start, self._margins(place)
        step = reader.launch(
            Depthwise(*loops, tap_row, *steps, *source, *slots, end.total, end.store, self.choice)
        )
        is_next = feeder is not None and self.storage.steps[-1] is feeder
        return feed(self.storage, feeder, self.group.path[0], step) if feeder and is_next else step

    def winograd(self, tile: Tile, down: MinimalFilter, across: MinimalFilter) -> Launch:
        op, reader, lone = self.op, self.reader, slice(4 - self.x.rank, None)
        image, groups = dims.counter("image", self.shape[0]), dims.counter("group", op.groups)
        channel = dims.counter("channel", self.weights.shape[-2])
        column = dims.counter("column", self.shape[-1] // op.groups)
        # With one axis of space, the other has a single row.
        settings = (
            (1, *op.dilations),
            (0, *op.before),
            (1, *self.x.shape[1:-1]),
            (1, *self.shape[1:-1]),
        )
        axes = [
            Axis(
                along,
                dilation,
                before,
                dims.counter(f"from_{name}", size),
                dims.counter(name, result),
            )
            for along, name, dilation, before, size, result in zip(
                (down, across), "yx", *(s[-2:] for s in settings), strict=True
            )
        ]
        if not self._has_dense_channels():
            self.storage.stored(self.x, Demand.ROWS)
        pixel = image, *(axis.source for axis in axes[lone])
        source = reader.read(self.x, (*pixel, groups.entry * channel.extent + channel))
        weights = evaluate_fixed(self.weights).reshape(
            down.taps, across.taps, channel.high + 1, op.groups, -1
        )
        transformed, *plain = (
            reader.slot(weight_buffer(a)) for a in Winograd.pack(weights, down, across, tile)
        )
        slots = transformed, next(iter(plain), None)
        loops = image, *(axis.result for axis in axes[lone]), column
        at = *loops[:-1], groups.entry * column.extent + column
        end = lower_epilogue(self.storage, reader, self.group, at, (groups, *loops), tile.lanes)
        return reader.launch(
            Winograd(
                tile, groups, image, axes[0], axes[1], channel, source, *slots, end, self.choice
            )
        )

    def _factors(self, tap_depth: Size) -> Factors:
        return Factors(self.x, self.weights, tap_depth, share_in_the_image(self.group.path[0]))

    def _margins(self, place: dims.Index | list[Size]) -> tuple[Size, ...]:
        sides = zip(self.op.before, self.op.after, strict=True)
        padded = [axis for axis, amounts in enumerate(sides) if amounts != (0, 0)]
        return margins([place[a] for a in padded], [self.x.shape[a + 1] for a in padded])

    def _padding_slot(self, channels: Size) -> int:
        return self.reader.slot(self.storage.dense(T.expand(self.fill, [channels])).buffer)

    def _has_dense_channels(self) -> bool:
        _, index, value = self.storage.element(self.x)
        loops = [entry for entry in index if isinstance(entry, Symbol)]
        return strides.densest(strides.main_strides(value, loops)) is index[-1]

    @property
    def _reads_one_pixel(self) -> bool:
        op, window = self.op, self.weights.shape[:-2]
        return op.groups == 1 and set(window) == {1} and {*op.before, *op.after} == {0}

    def _taps_are_adjacent(self) -> bool:
        """Whether the taps along the last axis of space are always one run of memory."""
        placement = self.storage.stored(self.x, Demand.ROWS)
        op, index = self.op, dims.counters(self.x.shape)
        if op.groups > 1 or op.dilations[-1] > 1 or not isinstance(index[-2], Symbol):
            return False
        is_unpadded = op.before[-1] == op.after[-1] == 0
        return (
            is_unpadded
            and dims.stride_along(placement.offset(index), index[-2]) == self.x.shape[-1]
        )
