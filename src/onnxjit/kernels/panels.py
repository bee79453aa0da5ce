"""Where the panels of a product's right matrix come from."""

from dataclasses import dataclass
from functools import cache

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.kernels import strides
from onnxjit.kernels.base import Job
from onnxjit.kernels.expr import Expr
from onnxjit.kernels.point import Point
from onnxjit.kernels.products import Compression
from onnxjit.kernels.tile import LOW, Operands, Tile, Turn
from onnxjit.kernels.transposed import Span, copy_transposed


@dataclass(frozen=True)
class Slab:
    """A stretch of one panel, small enough to stay in the cache while many rows use it."""

    position: k.Integer
    """How many steps of all the panels come before it."""
    first_tap: k.Integer
    taps: k.Integer
    first_step: k.Integer
    steps: k.Integer
    columns: Span
    rows: k.Integer
    """How many use these weights."""
    scratch: k.Pointer


class Panels:
    uses_scratch = False

    @property
    def most_direct_rows(self) -> int:
        """With more rows than this, `as_floats` may be used."""
        return LOW

    @property
    def steps_at_once(self) -> int:
        """Slabs start at multiples of this."""
        return 16

    def fetch(self, point: Point, tile: Tile, slab: Slab) -> k.Pointer:
        """Make the slab ready, once for all the tiles that use it."""
        raise NotImplementedError

    def multiply(
        self, tile: Tile, operands: Operands, slab: Slab, fetched: k.Pointer, turn: Turn
    ) -> None:
        raise NotImplementedError

    def as_floats(self, tile: Tile, slab: Slab, fetched: k.Pointer) -> tuple[k.Pointer, int]:
        """Where the slab's plain numbers are, and how many bytes each depth of it was stored in."""
        return fetched, tile.step_bytes

    def complete(self, point: Point, tile: Tile, operands: Operands, panel: k.Integer) -> None:
        """Add whatever the slabs left out. `operands` start at the first tap."""


@dataclass(frozen=True)
class Packed(Panels):
    """Weights that `Product.pack` packed at compile time."""

    slot: int

    def at(self, job: Job, tile: Tile, position: k.Integer) -> k.Pointer:
        return job.buffer(self.slot, k.U8) + position * tile.step_bytes

    def fetch(self, point: Point, tile: Tile, slab: Slab) -> k.Pointer:
        return self.at(point.job, tile, slab.position)

    def multiply(
        self, tile: Tile, operands: Operands, slab: Slab, fetched: k.Pointer, turn: Turn
    ) -> None:
        prefetches = slab.taps * slab.steps * tile.prefetches
        ahead = turn.fetch_after(fetched, prefetches, tile.step_bytes // tile.prefetches)
        tile.multiply(
            operands, fetched, slab.steps, taps=slab.taps, first_step=slab.first_step, ahead=ahead
        )


@dataclass(frozen=True)
class Computed(Panels):
    """A matrix that is known only at run time: a function of the tap, the depth and the column."""

    matrix: Expr
    tap: Symbol
    depth: Symbol
    uses_scratch = True

    def fetch(self, point: Point, tile: Tile, slab: Slab) -> k.Pointer:
        depth, packed = (
            (self.depth, slab.first_step, slab.first_step + slab.steps),
            slab.scratch.view(self.matrix.dtype),
        )
        pack_panel(
            point.at({self.tap: slab.first_tap}),
            self.matrix,
            depth,
            slab.columns,
            packed,
            tile.width,
        )
        return slab.scratch

    def multiply(
        self, tile: Tile, operands: Operands, slab: Slab, fetched: k.Pointer, turn: Turn
    ) -> None:
        tile.multiply(operands, fetched, slab.steps, first_step=slab.first_step)


@dataclass(frozen=True)
class Compressed(Panels):
    """Weights in fewer bits: a few rows unpack them in registers, and more share a copy."""

    slot: int
    compression: Compression
    uses_scratch = True

    @property
    def steps_at_once(self) -> int:
        return self.compression.depth_per_step

    @property
    def most_direct_rows(self) -> int:
        return self.compression.most_direct_rows

    def as_floats(self, tile: Tile, slab: Slab, fetched: k.Pointer) -> tuple[k.Pointer, int]:
        return slab.scratch, self.compression.step_bytes(tile.width) // self.steps_at_once

    def fetch(self, point: Point, tile: Tile, slab: Slab) -> k.Pointer:
        direct = Tile(tile.target, self.compression, tile.vectors)
        stored = point.job.buffer(self.slot, k.U8) + self._steps(slab.position) * direct.step_bytes
        with k.when(slab.rows > self.compression.most_direct_rows):
            k.call(_unpacker(direct), stored, slab.scratch, self._steps(slab.steps))
        return stored

    def multiply(
        self, tile: Tile, operands: Operands, slab: Slab, fetched: k.Pointer, turn: Turn
    ) -> None:
        direct = Tile(tile.target, self.compression, tile.vectors)
        ahead = turn.fetch_after(fetched, slab.steps, direct.step_bytes // self.steps_at_once)
        for is_unpacked in k.both_ways(slab.rows > self.compression.most_direct_rows):
            if is_unpacked:
                tile.multiply(
                    operands, slab.scratch, slab.steps, first_step=slab.first_step, ahead=ahead
                )
            else:
                steps, first = self._steps(slab.steps), self._steps(slab.first_step)
                direct.multiply(operands, fetched, steps, first_step=first, ahead=ahead)

    def _steps(self, depth: k.Integer) -> k.Integer:
        return k.quotient(depth, self.steps_at_once)


@cache
def _unpacker(tile: Tile) -> k.Routine:
    compression, shape = tile.product, (tile.vectors, tile.lanes)
    assert isinstance(compression, Compression)

    def body(stored: k.Pointer, unpacked: k.Pointer, steps: k.Value) -> None:
        for step in k.loop(steps):
            panel = stored + step * tile.step_bytes
            scales = compression.scales(panel, *shape)
            for depth, columns in compression.unpack(panel, *shape):
                row = unpacked + (step * compression.depth_per_step + depth) * tile.width
                for number, column in enumerate(columns):
                    weights = column if scales is None else column * scales[number]
                    row[k.Lanes(number * tile.lanes, tile.lanes)] = weights

    return k.define("unpack", tile.target, [k.PointerTo(k.U8), k.PointerTo(k.F32), k.I64], body)


def pack_panel(
    point: Point, matrix: Expr, depth: Span, columns: Span, panel: k.Pointer, width: int
) -> None:
    """Fill a panel `width` wide. Spare columns get zeros, since what they held may be subnormal."""

    def write(here: Point, value: k.Value) -> None:
        row, column = here.size(depth[0]) - depth[1], here.lanes.start - columns[1]
        panel[here.lanes.at(row * width + column)] = value

    lanes, loops = k.current_target().lanes, [columns[0], depth[0]]
    vector = lanes if width % lanes == 0 else lanes // 2
    for spare in k.loop((columns[2] - columns[1]) // vector * vector, width, vector):
        for row in k.loop(depth[2] - depth[1]):
            panel[k.Lanes(row * width + spare, vector)] = 0
    is_transposed = strides.densest(strides.main_strides(matrix, loops)) is depth[0]
    for entered in point.hoisting(matrix, loops, if_entered=depth[1] < depth[2]):
        if is_transposed and width % lanes == 0:
            place = panel + -(depth[1] * width + columns[1]), depth[0] * width + columns[0]
            copy_transposed(entered, matrix, depth, columns, write, place)
            continue
        for row in k.loop(depth[1], depth[2]):
            for here in entered.at({depth[0]: row}).between(*columns, vector):
                write(here, here.value(matrix))
