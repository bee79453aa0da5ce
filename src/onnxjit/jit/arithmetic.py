"""Arithmetic and lane movement beyond Python's operators."""

from collections.abc import Callable, Iterable, Sequence

from onnxjit.jit.builder import builder
from onnxjit.jit.values import (
    BOOL,
    F64,
    I32,
    I64,
    U64,
    Integer,
    Number,
    Value,
    alike,
    as_value,
    call_text,
    emit,
    intrinsic,
    literal,
    select,
    suffix,
    vector,
)


def smaller(left: Integer, right: Integer) -> Integer:
    """Works on Python's integers too, as do `larger`, `quotient` and `ceildiv`."""
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return select(left < right, left, right)


def larger(left: Integer, right: Integer) -> Integer:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    return select(left > right, left, right)


def quotient(dividend: Integer, divisor: Integer) -> Integer:
    """For a dividend that is not negative and a positive divisor."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    top, bottom = alike(dividend, divisor)
    if top.lanes > 1:  # no vector divides integers, but sizes are exact in float64
        return (top.to(F64) / bottom.to(F64)).to(I64)
    return (top.view(U64) // bottom.view(U64)).view(I64)


def ceildiv(dividend: Integer, divisor: Integer) -> Integer:
    return quotient(dividend + (divisor - 1), divisor)


def at_least(x: Value, bound: Number) -> Value:
    """A maximum in one instruction, which passes on a NaN in `x` and ignores one in `bound`."""
    return select(x < bound, bound, x)


def at_most(x: Value, bound: Number) -> Value:
    return select(x > bound, bound, x)


def fma(left: Number, right: Number, addend: Number) -> Value:
    """`left * right + addend`, with one rounding where the CPU can do that."""
    a, b, c = alike(left, right, addend)
    return intrinsic("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c


def with_overflow(name: str, left: Integer, right: Integer) -> tuple[Value, Value]:
    """The result of "add" or "mul" on int64, and whether it overflowed."""
    operands = as_value(left), as_value(right)
    pair = builder().define(call_text(f"llvm.s{name}.with.overflow.i64", "{i64, i1}", *operands))
    part = f"extractvalue {{i64, i1}} {pair}"
    return emit(f"{part}, 0", I64), emit(f"{part}, 1", BOOL)


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return emit(call_text(f"llvm.vector.reduce.or.{suffix(mask)}", "i1", mask), BOOL)


def lane_bits(mask: Value) -> Value:
    """Up to 64 lanes as an int64, with the first in its lowest bit. LLVM may not put it off."""
    padded = shuffle(mask, zeros_like(mask), (min(lane, mask.lanes) for lane in range(64)))
    bits = emit(f"bitcast {padded} to i64", I64)
    return emit(f'call i64 asm sideeffect "", "=r,0"({bits})', I64)


def lowest_bit(x: Value) -> Value:
    """Its position, in an int64 that is not 0."""
    return emit(call_text("llvm.cttz.i64", "i64", x, literal(True, BOOL)), I64)


def shuffle(left: Value, right: Value, picks: Iterable[int]) -> Value:
    """Lanes picked from `left` and `right` laid end to end."""
    order = vector(list(picks), I32)
    return emit(f"shufflevector {left}, {right}, {order}", left.dtype, order.lanes)


def lanes_of(x: Value, start: int, count: int) -> Value:
    return x[start] if count == 1 else shuffle(x, x, range(start, start + count))


def with_lane(x: Value, lane: Integer, element: Value) -> Value:
    if x.lanes == 1:
        return element
    return emit(f"insertelement {x}, {element}, {as_value(lane)}", x.dtype, x.lanes)


def reduce_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine the lanes, by halves."""
    while (half := x.lanes // 2) > 0:
        pairs = combine(lanes_of(x, 0, half), lanes_of(x, half, half))
        x = with_lane(pairs, 0, combine(pairs[0], x[x.lanes - 1])) if x.lanes % 2 else pairs
    return x


def join(pieces: Sequence[Value]) -> Value:
    """Vectors of one width, laid end to end."""
    width = pieces[0].lanes
    whole = literal(0, pieces[0].dtype, width * len(pieces))
    for number, piece in enumerate(pieces):
        if width == 1:
            whole = with_lane(whole, number, piece)
            continue
        name = f"llvm.vector.insert.{suffix(whole)}.{suffix(piece)}"
        text = call_text(name, whole.type, whole, piece, as_value(number * width))
        whole = emit(text, whole.dtype, whole.lanes)
    return whole


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, whose side is a power of two."""
    side, rows = len(rows), list(rows)
    step = 1
    while step < side:
        # Swap the off-diagonal blocks of every square that is two steps wide.
        upper = [side + lane - step if lane & step else lane for lane in range(side)]
        lower = [side + lane if lane & step else lane + step for lane in range(side)]
        for row in (row for row in range(side) if not row & step):
            pair = rows[row], rows[row + step]
            rows[row], rows[row + step] = shuffle(*pair, upper), shuffle(*pair, lower)
        step *= 2
    return rows


def absolute(x: Value) -> Value:
    if x.dtype.kind == "f":
        return intrinsic("fabs", x)
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


def zeros_like(x: Value) -> Value:
    return literal(0, x.dtype, x.lanes)


def in_register(x: Value, number: int) -> Value:
    """Have a vector finished, and in this register of x86, before any later load.

    A loop that needs every register spills if LLVM is left to order and place its values.
    """
    register = f"{'xyz'[x.lanes * x.dtype.itemsize // 32]}mm{number}"
    text = f'call {x.type} asm sideeffect "", "={{{register}}},0,~{{memory}}"({x})'
    return emit(text, x.dtype, x.lanes)
