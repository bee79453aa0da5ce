"""The floating-point mode, which each thread has in a control register of its own."""

from __future__ import annotations

from onnxjit.jit.builder import builder, current_target
from onnxjit.jit.memory import stack
from onnxjit.jit.target import X86
from onnxjit.jit.values import I32, I64, Value, call_text, emit

_X86_STICKY_FLAGS = 0x3F


def flushing_bits() -> int:
    """Those that make subnormal operands and results zero: FTZ and DAZ, or Arm's FZ."""
    return 0x8040 if current_target().architecture == X86 else 1 << 24


def read() -> Value:
    """The settings, without the flags that say which exceptions have occurred."""
    if current_target().architecture != X86:
        return emit(call_text("llvm.aarch64.get.fpcr", "i64"), I64)
    word = stack(I32, 1)
    builder().do(call_text("llvm.x86.sse.stmxcsr", "void", word))
    return word[0].to(I64) & ~_X86_STICKY_FLAGS


def write(mode: Value) -> None:
    if current_target().architecture != X86:
        builder().do(call_text("llvm.aarch64.set.fpcr", "void", mode))
        return
    word = stack(I32, 1)
    word[0] = mode.to(I32)
    builder().do(call_text("llvm.x86.sse.ldmxcsr", "void", word))
