"""What the kernel language has only on a GPU: threads in blocks, and what they share."""

from collections.abc import Callable
from functools import reduce

from onnxjit.jit.arithmetic import join
from onnxjit.jit.builder import builder
from onnxjit.jit.memory import Lanes, Pointer
from onnxjit.jit.target import NVPTX, Target
from onnxjit.jit.values import U8, U32, Value, call_text, emit, literal

WARP = 32
"""This many neighbouring threads run in step."""
_ARCHITECTURES = (90, 80, 75)
"""The driver compiles the code of each for all later GPUs too."""


def target_for(capability: int) -> Target | None:
    """For a compute capability such as 86. None if it is too old."""
    fitting = (Target(NVPTX, f"sm_{n}", frozenset()) for n in _ARCHITECTURES if n <= capability)
    return next(fitting, None)


def launch_with(threads: int) -> None:
    """Say how large a block is, so that all of its threads' registers fit in a multiprocessor."""
    builder().attributes.append(f'"nvvm.reqntid"="{threads}"')


def thread_index() -> Value:
    """Within its block."""
    return emit(call_text("llvm.nvvm.read.ptx.sreg.tid.x", "i32"), U32)


def block_index() -> Value:
    return emit(call_text("llvm.nvvm.read.ptx.sreg.ctaid.x", "i32"), U32)


def barrier() -> None:
    """Wait for all threads of the block."""
    builder().do(call_text("llvm.nvvm.barrier.cta.sync.aligned.all", "void", literal(0, U32)))


def shared_memory(size: int) -> Pointer:
    """Bytes that the threads of a block share. Equal sizes are the same memory."""
    name = f"@shared{size}"
    definition = f"{name} = internal addrspace(3) global [{size} x i8] undef, align 32"
    builder().declarations[name] = definition
    return Pointer(builder().define(f"addrspacecast ptr addrspace(3) {name} to ptr"), U8)


def exchange(x: Value, distance: int) -> Value:
    """The value of the thread whose index differs in the bits of `distance`, within a warp."""
    if x.lanes > 1:
        return join([exchange(x[lane], distance) for lane in range(x.lanes)])
    if x.dtype.itemsize < U32.itemsize:
        return exchange(x.to(U32), distance).to(x.dtype)
    if x.dtype.itemsize > U32.itemsize:
        return exchange(x.view(U32), distance).view(x.dtype)
    everyone, bits, last = (literal(n, U32) for n in (-1, distance, WARP - 1))
    text = call_text("llvm.nvvm.shfl.sync.bfly.i32", "i32", everyone, x.view(U32), bits, last)
    return emit(text, U32).view(x.dtype)


def team_total(
    x: Value, combine: Callable[[Value, Value], Value], *, team: int, spacing: int, threads: int
) -> Value:
    """Combine the values of `team` threads that lie `spacing` apart. Each gets the same total.

    All `threads` of the block must come here. The three numbers are powers of two.
    """
    end = team * spacing
    while spacing < min(end, WARP):
        x = combine(x, exchange(x, spacing))
        spacing *= 2
    if spacing == end:
        return x
    board = shared_memory(threads * x.lanes * x.dtype.itemsize).view(x.dtype)

    def place(thread: Value) -> Lanes:
        return Lanes(thread * x.lanes, x.lanes, is_aligned=True)

    board[place(thread_index())] = x
    barrier()
    first = thread_index() & ~(end - spacing)
    total = reduce(combine, (board[place(first + step)] for step in range(0, end, spacing)))
    barrier()
    return total
