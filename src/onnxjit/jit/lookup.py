"""Searching and reading small tables that fit in vector registers."""

from __future__ import annotations

from collections.abc import Sequence

from onnxjit.jit.builder import builder
from onnxjit.jit.target import Target
from onnxjit.jit.values import F32, I32, I64, DType, Value, call_text, emit, intrinsic, select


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
