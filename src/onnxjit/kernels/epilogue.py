"""What becomes of each finished sum of a product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.abreast import abreast, places_abreast
from onnxjit.kernels.point import LONG_CHAIN, Point, wide_vector
from onnxjit.kernels.products import Sums
from onnxjit.kernels.row_lines import RowLines, Stretch
from onnxjit.kernels.tile import CACHE_LINE, Tile

_MOST_UNROLLED_BYTES = 512


@dataclass(frozen=True)
class Epilogue:
    row: Symbol
    column: Symbol
    total: E.Given
    store: E.Store

    def emit(
        self,
        point: Point,
        sums: k.Pointer,
        tile: Tile,
        first_row: k.Integer,
        height: k.Integer,
        first_column: k.Integer,
    ) -> None:
        for line, before, start, stop in self._stretches(point, first_row, height):
            first_sums = sums + (before + start - first_row) * tile.width
            for columns in self._in_a_line.across(line, tile, first_column):
                place = first_sums + (columns.lanes.start - first_column)
                self._in_a_line._go_down(columns, place, tile.width, start, stop - start)

    @property
    def is_light(self) -> bool:
        """Whether it needs few registers, and little work to find a row."""
        return E.cost(self.store.value) < LONG_CHAIN and self._lines.is_single

    def emit_from_registers(
        self,
        point: Point,
        sums: Sums,
        rows: Sequence[k.Integer],
        first_column: k.Integer,
        count: int,
    ) -> None:
        """Of the panel's columns, the first `count` are the result's."""
        width = sums[0][0].lanes
        for start, totals in zip(range(0, count, width), zip(*sums, strict=True), strict=False):
            lanes = k.Lanes(first_column + start, width)
            if count - start < width:
                lanes = k.Lanes.first(count - start, lanes.start, width)
            columns = point.along(self.column, lanes)
            columns.hoist(self.store.value, [self.row])
            points = [columns.at({self.row: row}) for row in rows]
            self._store(points, [total.value for total in totals], [self.row])

    def _go_down(
        self, columns: Point, sums: k.Pointer, stride: int, first_row: k.Integer, height: k.Integer
    ) -> None:
        columns.hoist(self.store.value, [self.row])
        count = min(places_abreast(self.store.value, columns.lanes.width), self.row.high + 1)
        for top in k.loop(0, height, count):
            # Past the end, the last row is done again.
            rows = [top, *(k.smaller(top + n, height - 1) for n in range(1, count))]
            places = [(columns.at({self.row: first_row + n}), sums + n * stride) for n in rows]
            self.finish(places, [self.row])

    def prefetch(
        self,
        point: Point,
        tile: Tile,
        first_row: k.Integer,
        height: k.Integer,
        first_column: k.Integer,
    ) -> None:
        """Start fetching what `emit` will write, and what it will read for each element."""
        end = self._in_a_line
        for line, _, start, stop in self._stretches(point, first_row, height):
            for x in k.loop(start, stop):
                end.prefetch_row(line.at({end.row: x}), tile, first_column)

    def prefetch_row(self, point: Point, tile: Tile, first_column: k.Integer) -> None:
        store, start = self.store, point.at({self.column: first_column})
        prefetch_along(start, store.target, (self.row, self.column), tile.width, to_write=True)
        prefetch_along(start, store.value, (self.row, self.column), tile.width)

    def prefetch_columns(self, point: Point, tile: Tile, first_column: k.Integer) -> None:
        """Start fetching what `emit` will read for each column, such as a bias."""
        start = point.at({self.column: first_column})
        for load in E.loads(self.store.value):
            if load.symbols == {self.column}:
                _prefetch_run(start, load, tile.width)

    def across(self, point: Point, tile: Tile, first_column: k.Integer) -> Iterator[Point]:
        """Emit a loop over the columns of a panel."""
        stop = k.smaller(first_column + tile.width, point.job.size(self.column.extent))
        width = wide_vector(self.column, self.store.value, self.store.offset, within=tile.width)
        return point.between(
            self.column, first_column, stop, width if tile.width % width == 0 else tile.lanes
        )

    def finish(self, places: Sequence[tuple[Point, k.Pointer]], loops: Sequence[Symbol]) -> None:
        """Store the results at points that differ in `loops`, given where their sums are."""
        points = [point for point, _ in places]
        self._store(points, [sums[k.Lanes(0, at.lanes.width)] for at, sums in places], loops)

    def _store(
        self, points: Sequence[Point], totals: Sequence[k.Value], loops: Sequence[Symbol]
    ) -> None:
        """All are computed before any is stored, so a point may be there twice."""
        for point, total in zip(points, totals, strict=True):
            point.give(self.total, total)
        for point, value in zip(points, abreast(points, self.store.value, loops), strict=True):
            point.store(self.store, value)

    def _stretches(self, point: Point, first: k.Integer, height: k.Integer) -> Iterator[Stretch]:
        end = self._in_a_line
        for stretch in self._lines.between(point, first, first + height):
            stretch.point.hoist_sizes(end._offsets, [end.row, end.column])
            yield stretch

    @cached_property
    def _lines(self) -> RowLines:
        """Dividing by a size that is known now costs little."""
        lines = RowLines.dividing(self.row, self._offsets)
        return RowLines(self.row, self.row.extent) if isinstance(lines.length, int) else lines

    @cached_property
    def _in_a_line(self) -> Epilogue:
        """The same, with rows counted from the start of their line."""
        lines, store = self._lines, self.store
        if lines.is_single:
            return self
        total, value = (E.substitute(part, lines.renaming) for part in (self.total, store.value))
        assert isinstance(total, E.Given)
        store = E.Store(store.slot, dims.substitute(store.offset, lines.renaming), value)
        return Epilogue(lines.x, self.column, total, store)

    @property
    def _offsets(self) -> list[Size]:
        """But for those that depend on an index that is data."""
        value = self.store.value
        plain = (load for load in E.loads(value) if load.symbols <= value.symbols)
        return [self.store.offset, *(load.offset for load in plain)]


def prefetch_along(
    start: Point, value: E.Expr, loops: Sequence[Symbol], length: int, *, to_write: bool = False
) -> None:
    """A run of each load that moves with all the `loops`, unless its index is data."""
    for load in E.loads(value):
        if set(loops) <= load.symbols <= value.symbols:
            _prefetch_run(start, load, length, to_write)


def _prefetch_run(start: Point, load: E.Load, length: int, to_write: bool = False) -> None:
    address, size = start.address(load).view(k.U8), length * load.dtype.itemsize
    for line in (range if size <= _MOST_UNROLLED_BYTES else k.loop)(0, size, CACHE_LINE):
        (address + line).prefetch(to_write=to_write)
