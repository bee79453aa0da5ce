"""A block of rows, sorted into those that are crossed and those that get the plain sum.

How a row is rounded depends on that row alone. Each has a *place* among the sums: crossed rows
take theirs from 0 on, and plain ones from `places` on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.kernels.balance import STRIDE, Pieces, balance_row
from onnxjit.kernels.crossing import STEP
from onnxjit.kernels.tile import CACHE_LINE, Operands, Tile

_PLACE, _SURPLUS, _IS_CROSSED, _FACTOR, _NOTE = range(5)
"""The fields of a row's note, and its length."""
_WORDS, _FLOATS = k.PointerTo(k.I64), k.PointerTo(k.F32)


@dataclass(frozen=True)
class CrossedRows:
    tile: Tile
    places: int
    """How many pointers the table has for each tap."""
    taps: int
    slab_depth: int
    memory: k.Pointer
    """A count of the crossed rows, each row's note, the table, and then the copies."""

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
            self._copies, self.slab_depth, self._notes, k.as_value(may_cross).to(k.I64),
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
    def body(
        table: k.Pointer,
        places: k.Value,
        taps: k.Value,
        depth: k.Value,
        count: k.Value,
        gauge: k.Pointer,
        memory: k.Pointer,
        slab_depth: k.Value,
        notes: k.Pointer,
        may_cross: k.Value,
    ) -> k.Value:
        crossed = k.Variable(0)
        for row in k.loop(count):
            note, place = notes + _NOTE * row, k.Variable(places + row - crossed.value)
            note[_SURPLUS], note[_IS_CROSSED], note[_FACTOR] = 0, 0, 1
            with k.when(may_cross.ne(0)):
                keep = _copier(tile, memory, slab_depth, count, crossed.value)
                scaling = balance_row(Pieces(table + row, places, taps, depth), gauge, keep)
                with k.when(scaling.is_sound):
                    note[_SURPLUS], note[_IS_CROSSED] = scaling.surplus, 1
                    note[_FACTOR] = 1 / scaling.scale
                    place.value = crossed.value
                    crossed.value += 1
            with k.when(place.value >= places):
                for tap in k.loop(taps):
                    table[tap * places + place.value - places] = table[tap * places + row]
            note.view(k.I32)[_PLACE] = place.value.to(k.I32)
        return crossed.value

    parameters = [_WORDS, *[k.I64] * 4, _FLOATS, _FLOATS, k.I64, _FLOATS, k.I64]
    return k.define("sort", tile.target, parameters, body, k.I64)  # type: ignore[arg-type]


def _copier(
    tile: Tile, memory: k.Pointer, slab_depth: k.Value, count: k.Value, place: k.Value
) -> Callable[[k.Value], None]:
    turn = place % tile.rows
    offset, depth = k.Variable((place - turn) * slab_depth + turn * STEP), k.Variable(0)
    jump = (_room(tile, count) - tile.rows) * slab_depth + 2 * tile.row_step

    def keep(steps: k.Value) -> None:
        for half in range(2):
            place = k.Lanes(offset.value + half * tile.row_step, STEP)
            memory[place] = k.lanes_of(steps, half * STEP, STEP)
        ends_slab = (depth.value + STRIDE).eq(slab_depth)
        offset.value += k.select(ends_slab, jump, 2 * tile.row_step)
        depth.value = k.select(ends_slab, 0, depth.value + STRIDE)

    return keep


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
