"""Searching and reading small tables, with shuffles of vector registers."""

from collections.abc import Sequence

from onnxjit.jit.arithmetic import join, lanes_of, shuffle
from onnxjit.jit.builder import builder, current_target
from onnxjit.jit.memory import Lanes, Pointer
from onnxjit.jit.target import ARM, Target
from onnxjit.jit.values import (
    F32,
    I8,
    I32,
    I64,
    U8,
    DType,
    Value,
    call_text,
    emit,
    intrinsic,
    select,
)

_PIECE = 16
"""How many bytes of a table one shuffle chooses from."""


def count_lanes(mask: Value) -> Value:
    """How many lanes are true, as int64."""
    bits = builder().define(f"bitcast {mask} to i{mask.lanes}")
    return intrinsic("ctpop", emit(f"zext i{mask.lanes} {bits} to i64", I64))


def register_table_size(target: Target, dtype: DType) -> int:
    """The longest table that `look_up` reads faster than scalar loads would; perhaps 0."""
    return 128 if target.vector_bytes == 64 and dtype == F32 else 0


def look_up(table: Sequence[Value], indices: Value) -> Value:
    """Elements of 2, 4 or 8 vectors laid end to end. The indices are int32, and wrap around."""
    assert indices.dtype == I32
    if len(table) == 2:
        name = "llvm.x86.avx512.vpermi2var.ps.512"
        return emit(call_text(name, table[0].type, table[0], indices, table[1]), F32, indices.lanes)
    half = len(table) // 2
    is_early = (indices & half * indices.lanes).eq(0)
    return select(is_early, look_up(table[:half], indices), look_up(table[half:], indices))


def look_up_bytes(table: Pointer, codes: Value) -> Value:
    """`table` has 256 bytes."""
    target, count = current_target(), codes.lanes
    if count == 1:
        return table[codes.view(U8).to(I64)]
    if target.architecture != ARM and "ssse3" not in target.features:
        return table.gather(codes.view(U8).to(I64))
    width = 2 * _PIECE if count > _PIECE and target.vector_bytes > _PIECE else _PIECE
    parts = (
        shuffle(codes, codes, (min(start + lane, count - 1) for lane in range(width)))
        for start in range(0, count, width)
    )
    return lanes_of(join([_pick_bytes(table, part.view(I8), 8) for part in parts]), 0, count)


def _pick_bytes(table: Pointer, codes: Value, bits: int) -> Value:
    """By so many of the codes' lowest bits."""
    if 1 << bits > _PIECE:
        low, high = (_pick_bytes(table + (n << bits - 1), codes, bits - 1) for n in (0, 1))
        return select(codes << 8 - bits < 0, high, low)
    piece = join([table[Lanes(0, _PIECE)]] * (codes.lanes // _PIECE))
    if current_target().architecture == ARM:
        name = "aarch64.neon.tbl1.v16i8"
    else:
        name = "x86.ssse3.pshuf.b.128" if codes.lanes == _PIECE else "x86.avx2.pshuf.b"
    text = call_text(f"llvm.{name}", piece.type, piece, codes & _PIECE - 1)
    return emit(text, table.dtype, codes.lanes)
