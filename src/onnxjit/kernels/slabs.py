"""What the kernels of matrix products share: panels of columns, cut into slabs along the depth."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Job, Kernel
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.kernels.left_rows import SPARE_POINTERS, Rows, Table
from onnxjit.kernels.panels import Panels, Slab
from onnxjit.kernels.point import Point
from onnxjit.kernels.strides import typical_stride
from onnxjit.kernels.tile import CACHE_LINE, Ahead, Tile
from onnxjit.tuning.cpu import Choice

SLAB_BYTES = 128 << 10
"""How much of a panel is used on all the rows of a block before going deeper."""
RESIDENT_ROWS = 24
_RESIDENT_BYTES = 320 << 10
"""Weights up to this size stay in the L2 cache while rows stream past them."""
_NEAR_BYTES = 1 << 20
"""With more weights than this, a product of few rows waits for memory."""


class Cut(NamedTuple):
    """The most that a slab takes of a panel."""

    taps: int
    steps: int


@dataclass(frozen=True)
class MatrixKernel(Kernel):
    """A convolution is a product whose rows come in several *taps*."""

    tile: Tile
    batch: Symbol
    tap: Symbol
    depth: Symbol
    """Runs along one tap."""
    left: Rows
    right: Panels
    epilogue: Epilogue
    choice: Choice

    @property
    def store(self) -> E.Store:
        return self.epilogue.store

    def operations(self) -> Size:
        loops = self.batch, self.epilogue.row, self.tap, self.depth, self.epilogue.column
        return 2 * dims.product(loop.extent for loop in loops)

    def scratch_bytes(self) -> Size:
        copies = dims.minimum(self._most_rows, self._rows) * self.left.copy_bytes
        return self._copies_offset + copies

    def recast[Kind: MatrixKernel](self, kind: type[Kind], **more: Any) -> Kind:
        """The same product, for another kind of kernel."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(self)}, **more)

    def _origin(self, job: Job) -> Point:
        origin = Point(job)
        origin.hoist(self.store.value, [self.batch, self.epilogue.row, self.epilogue.column])
        return origin

    def _tabulate(self, point: Point, first: k.Integer, end: k.Integer, entries: k.Pointer) -> None:
        table = Table(entries, self._places, point.job.scratch(k.U8, self._copies_offset))
        self.left.tabulate(point, (self.epilogue.row, first, end), self.tap, table)

    def _cut(self, slab_bytes: int) -> Cut:
        taps = slab_bytes // (self.tile.step_bytes * max(dims.typical(self._steps), 1))
        return Cut(
            1 if self.right.uses_scratch else max(taps, 1),
            self._slab_steps(slab_bytes, self._steps),
        )

    def _slab_steps(self, slab_bytes: int, steps: Size) -> int:
        unit = self.right.steps_at_once
        most = max(slab_bytes // self.tile.step_bytes // unit, 1) * unit
        if not isinstance(steps, int):
            return most
        slabs = -(-steps // most)
        return steps if slabs == 1 else -(-steps // (unit * slabs)) * unit

    def _slabs(
        self,
        point: Point,
        panel: k.Integer,
        cut: Cut,
        scratch: k.Pointer,
        shape: tuple[Size, Size] | None = None,
        rows: k.Integer | None = None,
    ) -> Iterator[Slab]:
        """`shape` regroups the panel's taps and steps. `rows` use it, if not all do."""
        job, column, width = point.job, self.epilogue.column, self.tile.width
        taps, steps = map(job.size, shape or (self.tap.extent, self._steps))
        most_taps, most_steps = cut
        steps_before = self._steps_before(point, panel, taps * steps)
        columns = column, panel * width, k.smaller((panel + 1) * width, job.size(column.extent))
        for first_tap in k.loop(0, taps, most_taps):
            for first_step in k.loop(0, k.larger(steps, 1), most_steps):
                yield Slab(
                    position=steps_before + first_tap * steps + first_step,
                    first_tap=first_tap,
                    taps=k.smaller(most_taps, taps - first_tap),
                    first_step=first_step,
                    steps=k.smaller(most_steps, steps - first_step),
                    columns=columns,
                    rows=job.size(self._rows) if rows is None else rows,
                    scratch=scratch,
                )

    def _steps_before(self, point: Point, panel: k.Integer, steps_each: k.Integer) -> k.Integer:
        return (point.size(self.batch * self._panels) + panel) * steps_each

    def _rows_ahead(
        self, point: Point, entry: k.Pointer, rows: int, prefetches: Size, done: k.Integer
    ) -> Ahead:
        """Between them, the panels fetch the rows that lie a block after the one at `point`.

        `entry` is that row's in the table, for the first tap. The panels have this many
        `prefetches` for every `rows` rows, and have `done` some already.
        """
        last_tap = point.job.size(self.tap.most)
        newest = self.left.source(point.at({self.tap: last_tap}), entry + last_tap * self._places)
        needed = dims.ceildiv(self._row_bytes * rows, prefetches)
        share = point.job.size(dims.minimum(needed, CACHE_LINE))
        return Ahead(newest + (self._most_rows * self._row_bytes + done * share), share)

    @property
    def _most_rows(self) -> int:
        """In a block."""
        raise NotImplementedError

    @property
    def _working_bytes(self) -> Size:
        """The scratch memory for all but the rows that a prologue computes."""
        raise NotImplementedError

    @property
    def _copies_offset(self) -> Size:
        return dims.round_up(self._working_bytes, CACHE_LINE if self.left.copy_bytes else 1)

    @property
    def _places(self) -> int:
        """How many pointers the table has for each tap."""
        return self._most_rows + SPARE_POINTERS

    @property
    def _weight_bytes(self) -> int:
        return dims.typical(self._panels * self.tap.extent * self._steps) * self.tile.step_bytes

    @property
    def _is_far(self) -> bool:
        return self._weight_bytes > _NEAR_BYTES

    @property
    def _rows(self) -> Size:
        return self.epilogue.row.extent

    @cached_property
    def _steps(self) -> Size:
        return self.depth.extent // self.tile.product.depth_per_step

    @cached_property
    def _panels(self) -> Size:
        return dims.ceildiv(self.epilogue.column.extent, self.tile.width)

    @cached_property
    def _is_resident(self) -> bool:
        fits = (
            self.choice.block <= RESIDENT_ROWS
            if self.choice.block
            else self._weight_bytes <= _RESIDENT_BYTES
        )
        return fits and not self.right.uses_scratch

    @cached_property
    def _row_bytes(self) -> int:
        """About how far apart neighbouring rows of the left matrix lie."""
        start = self.left.start
        return round(typical_stride(start.offset, self.epilogue.row) * start.dtype.itemsize)
