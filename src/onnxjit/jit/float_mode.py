"""The floating-point mode, which each thread has in a control register of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxjit.jit.builder import builder, current_target
from onnxjit.jit.flow import when
from onnxjit.jit.memory import Lanes, stack
from onnxjit.jit.target import X86
from onnxjit.jit.values import I32, I64, U16, Value, call_text, emit, literal

_X86_STICKY_FLAGS = 0x3F
_X87_DEFAULTS = 0x37F
_XSAVE_HEADER, _XSAVE_BYTES = 512, 576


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


@contextmanager
def flushing() -> Iterator[None]:
    """For code that leaves only at its end."""
    mode = read()
    write(mode | flushing_bits())
    yield
    write(mode)


def release_x87() -> None:
    """Mark the x87 unit as unused, unless the thread has changed its settings. It takes XSAVE.

    Python and NumPy touch that unit. While it counts as in use, a Zen runs busy vector loops more
    slowly, probably for want of physical registers.
    """
    image, only_x87 = stack(U16, _XSAVE_BYTES // 2), (literal(0, I32), literal(1, I32))
    header = Lanes(_XSAVE_HEADER // 2, (_XSAVE_BYTES - _XSAVE_HEADER) // 2)
    image[0] = 0
    builder().do(call_text("llvm.x86.xsave", "void", image, *only_x87))
    with when(image[0].eq(_X87_DEFAULTS)):
        image[header] = 0  # which says that the unit is as at the start
        builder().do(call_text("llvm.x86.xrstor", "void", image, *only_x87))
