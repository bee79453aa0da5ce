"""Reducing down the columns of a large matrix, row after row, as it lies in memory.

Going down a narrow strip at a time would defeat the prefetcher, and the caches too if the rows
are a power of two apart.
"""

from collections.abc import Iterator

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels import functions
from onnxjit.kernels.base import THREADS
from onnxjit.kernels.point import Point
from onnxjit.tensor.reduction import identity

_NARROWEST, _WIDEST = 48, 1024
"""How many columns are taken together. Their totals stay in the L1 cache."""
_ROWS_AT_ONCE = 8
_MANY_ROWS, _MANY_COLUMNS = 100, 64
_CHEAP = 4


def fold_down(value: E.Expr, column: Symbol) -> E.Fold | None:
    """Its only reduction, if that may go down many long rows, and waits for memory."""
    match E.folds(value):
        case [E.Fold(loops=(row,)) as fold] if column in fold.symbols:
            is_large = row.high + 1 >= _MANY_ROWS and column.high + 1 >= _MANY_COLUMNS
            is_plain = not any(isinstance(part, E.Choose | E.Let) for part in E.walk(value))
            steps = {dims.stride_along(load.offset, column) for load in E.loads(fold.body)}
            if is_large and is_plain and steps <= {0, 1} and E.cost(fold.body) <= _CHEAP:
                return fold
    return None


def strip_width(columns: Size) -> Size:
    """As wide as leaves a strip for each thread, given the columns of all matrices together."""
    return dims.clamp(dims.round_up(dims.ceildiv(columns, THREADS), 16), _NARROWEST, _WIDEST)


def scratch_bytes(fold: E.Fold) -> int:
    return (_WIDEST + 64) * fold.dtype.itemsize


def with_totals(
    point: Point, fold: E.Fold, column: Symbol, start: k.Integer, stop: k.Integer
) -> Iterator[Point]:
    """Emit the reduction of a strip, and then a loop across it whose points have their totals."""
    [row], totals = fold.loops, point.job.scratch(fold.dtype) + -start

    def across(origin: Point) -> Iterator[tuple[Point, k.Lanes]]:
        for here in origin.between(column, start, stop, k.current_target().lanes):
            yield here, k.Lanes(here.lanes.start, here.lanes.width)

    for _, lanes in across(point):
        totals[lanes] = identity(fold.name, fold.dtype)
    height = point.job.size(row.extent)
    rest = height - height % _ROWS_AT_ONCE
    for top, bottom, count in ((0, rest, _ROWS_AT_ONCE), (rest, height, 1)):
        for first in k.loop(top, bottom, count):
            rows = [point.at({row: first + number}) for number in range(count)]
            for each in rows:
                each.hoist(fold.body, [column])
            for here, lanes in across(point):
                total = totals[lanes]
                for each in rows:
                    term = each.along(column, here.lanes).value(fold.body)
                    total = functions.apply(fold.name, fold.dtype, total, term)
                totals[lanes] = total
    for here, lanes in across(point):
        here.give(fold, totals[lanes])
        yield here
