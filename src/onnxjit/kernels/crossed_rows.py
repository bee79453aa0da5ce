"""A block of rows, sorted into those that are crossed and those that get the plain sum.

How a row is rounded depends on that row alone. Each has a *place* among the sums: crossed rows
take theirs from 0 on, and plain ones from `places` on.
"""

from dataclasses import dataclass
from functools import cache

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.kernels.balance import STRIDE, Pieces, Row, Scaling, balance_row
from onnxjit.kernels.crossing import STEP
from onnxjit.kernels.outliers import Outliers, Trimmed
from onnxjit.kernels.tile import CACHE_LINE, Operands, Tile

_PLACE, _SURPLUS, _IS_CROSSED, _FACTOR, _NOTE = range(5)
"""The fields of a row's note, and its length."""
_WORDS, _FIELDS, _FLOATS = map(k.PointerTo, (k.I64, k.I32, k.F32))


@dataclass(frozen=True)
class CrossedRows:
    tile: Tile
    places: int
    """How many pointers the table has for each tap."""
    taps: int
    slab_depth: int
    memory: k.Pointer
    """A count of the crossed rows, each row's note, the table, and then the copies."""
    outliers: Outliers

    @staticmethod
    def bytes_before_copies(places: int, taps: int) -> int:
        return dims.round_up(4 * _NOTE * (places + 1) + 8 * places * taps, CACHE_LINE)

    @property
    def table(self) -> k.Pointer:
        """Where the rows are, by tap."""
        return (self._notes + _NOTE * self.places).view(k.I64)

    @property
    def count(self) -> k.Value:
        """Of the crossed rows."""
        return self.memory.view(k.I64)[0]

    def sort(
        self, count: k.Integer, depth: k.Integer, gauge: k.Pointer, may_cross: k.Value | bool
    ) -> None:
        """Copy the crossed rows, and leave only the plain ones in the table."""
        self.memory.view(k.I64)[0] = k.call_for(
            k.I64, _sorter(self.tile), self.table, self.places, self.taps, depth, count, gauge,
            self._copies, self.slab_depth, self._notes, self.outliers.memory,
            k.as_value(may_cross).to(k.I64),
        )  # fmt: skip

    def operands(self, count: k.Integer, depth: k.Integer, sums: k.Pointer) -> Operands:
        """For the slab that starts at this depth, in a block of `count` rows."""
        copies = self._copies + depth * _room(self.tile, count)
        return Operands(
            self.count, copies, sums, adds=k.as_value(depth).ne(0), tap_stride=self.slab_depth
        )

    def restore(
        self, sums: k.Pointer, top: k.Integer, height: k.Integer, columns: k.Pointer, to: k.Pointer
    ) -> None:
        """Put some rows' true sums in order. `columns` has a panel's surpluses and factors."""
        k.call(_restorer(self.tile), sums, self._notes + _NOTE * top, height, columns, to)

    @property
    def _notes(self) -> k.Pointer:
        return self.memory + _NOTE

    @property
    def _copies(self) -> k.Pointer:
        """By slab, then by tile, then by step, then by row."""
        return self.memory + self.bytes_before_copies(self.places, self.taps) // 4


@cache
def _sorter(tile: Tile) -> k.Routine:
    parameters = [_WORDS, *[k.I64] * 4, _FLOATS, _FLOATS, k.I64, _FLOATS, _FIELDS, k.I64]
    return k.define("sort", tile.target, parameters, lambda *a: _Sort(tile, *a).emit(), k.I64)  # type: ignore[arg-type]


@dataclass
class _Sort:
    """The routine's parameters, while its code is being emitted."""

    tile: Tile
    table: k.Pointer
    places: k.Value
    taps: k.Value
    depth: k.Value
    count: k.Value
    gauge: k.Pointer
    copies: k.Pointer
    slab_depth: k.Value
    notes: k.Pointer
    outliers: k.Pointer
    may_cross: k.Value

    def emit(self) -> k.Value:
        table, places, crossed = self.table, self.places, k.Variable(0)
        self._outliers.clear(self.taps * self.depth)
        for row in k.loop(self.count):
            note, plain = self.notes + _NOTE * row, row - crossed.value
            note[_SURPLUS], note[_IS_CROSSED], note[_FACTOR] = 0, 0, 1
            with k.when(self.may_cross.ne(0)):
                whole = Pieces(table + row, places, self.taps, self.depth)
                self._try_to_cross(whole, crossed.value, note)
            is_crossed = note[_IS_CROSSED].ne(0)
            with k.when(~is_crossed):
                for tap in k.loop(self.taps):
                    table[tap * places + plain] = table[tap * places + row]
            note.view(k.I32)[_PLACE] = k.select(is_crossed, crossed.value, places + plain).to(k.I32)
            crossed.value += is_crossed.to(k.I64)
        return crossed.value

    def _try_to_cross(self, whole: Pieces, place: k.Value, note: k.Pointer) -> None:
        def accept(scaling: Scaling) -> None:
            note[_SURPLUS], note[_IS_CROSSED], note[_FACTOR] = scaling.surplus, 1, 1 / scaling.scale

        scaling = self._copy(whole, place)
        with k.when(scaling.is_sound):
            accept(scaling)
        with k.when(~scaling.is_sound):
            trimmed = Trimmed(whole)
            with k.when(trimmed.is_worth_trying):
                scaling = self._copy(trimmed, place)
                with k.when(scaling.is_sound & trimmed.can_be_scaled(scaling.scale)):
                    accept(scaling)
                    self._outliers.keep(trimmed, scaling.scale, place)

    def _copy(self, row: Row, place: k.Value) -> Scaling:
        tile, slab_depth, turn = self.tile, self.slab_depth, place % self.tile.rows
        offset, depth = k.Variable((place - turn) * slab_depth + turn * STEP), k.Variable(0)
        jump = (_room(tile, self.count) - tile.rows) * slab_depth + 2 * tile.row_step

        def keep(steps: k.Value) -> None:
            for half in range(2):
                lanes = k.Lanes(offset.value + half * tile.row_step, STEP)
                self.copies[lanes] = k.lanes_of(steps, half * STEP, STEP)
            ends_slab = (depth.value + STRIDE).eq(slab_depth)
            offset.value += k.select(ends_slab, jump, 2 * tile.row_step)
            depth.value = k.select(ends_slab, 0, depth.value + STRIDE)

        return balance_row(row, self.gauge, keep)

    @property
    def _outliers(self) -> Outliers:
        return Outliers(self.outliers, self.slab_depth)


def _room(tile: Tile, rows: k.Integer) -> k.Integer:
    return k.ceildiv(rows, tile.rows) * tile.rows


@cache
def _restorer(tile: Tile) -> k.Routine:
    def body(
        sums: k.Pointer, notes: k.Pointer, height: k.Value, columns: k.Pointer, to: k.Pointer
    ) -> None:
        vectors = [k.Lanes(number * tile.lanes, tile.lanes) for number in range(tile.vectors)]
        facts = [(lanes, columns[lanes], (columns + tile.width)[lanes]) for lanes in vectors]
        for row in k.loop(height):
            note = notes + _NOTE * row
            raw = sums + note.view(k.I32)[_PLACE].to(k.I64) * tile.width
            own, is_crossed, scale = note[_SURPLUS], note[_IS_CROSSED], note[_FACTOR]
            for lanes, surplus, factor in facts:
                total = raw[lanes] - k.fma(is_crossed, surplus, own)
                (to + row * tile.width)[lanes] = total * scale * factor

    return k.define("restore", tile.target, [_FLOATS, _FLOATS, k.I64, _FLOATS, _FLOATS], body)
