"""Dividing a step among threads while streams hold the pool.

The thread that runs a stream offers the step's tasks, and takes them from the front. Threads with
no stream to run take them from the back. Nobody waits for a task that has not begun.
"""

from functools import cache

from onnxjit import jit as k
from onnxjit.emit.pool import WORDS
from onnxjit.runtime.frame import Frame, Stream

_END_SHIFT = 32
_SPINS_BETWEEN_YIELDS = 2048
_SPINS_BEFORE_NAPS = 30_000
_NAP_MICROSECONDS = 50


@cache
def offer(target: k.Target) -> k.Routine:
    """`(frame, kernel, operands, tasks, share, stream)` stands in for `pool.launch`."""

    def body(
        frame: k.Pointer,
        kernel: k.Pointer,
        operands: k.Pointer,
        tasks: k.Value,
        share: k.Value,
        stream: k.Pointer,
    ) -> None:
        scratch = frame.pointer_at(Frame.SCRATCH, k.U8) + share
        with k.when(tasks <= 1):
            with k.when(tasks.eq(1)):
                k.call(kernel, frame, operands, 0, -1, scratch)
            k.leave()
        stream.set_pointer(Stream.KERNEL, kernel)
        stream.set_pointer(Stream.OPERANDS, operands)
        k.atomic_store(stream + Stream.UNFINISHED, tasks)
        k.atomic_store(stream + Stream.QUEUE, tasks << _END_SHIFT)
        take_tasks(frame, stream, scratch, from_front=True)
        spins = k.Variable(0)
        with k.forever() as leave_if:
            leave_if(k.atomic_load(stream + Stream.UNFINISHED).eq(0))
            idle(spins, may_nap=False)

    return k.define("offer", target, [WORDS, WORDS, WORDS, k.I64, k.I64, WORDS], body)


def take_tasks(
    frame: k.Pointer, stream: k.Pointer, scratch: k.Pointer, *, from_front: bool
) -> k.Value:
    """Run what the stream offers, and return whether there was anything."""
    has_worked = k.Variable(False)
    with k.forever() as leave_if:
        queue = k.atomic_load(stream + Stream.QUEUE)
        first, end = queue & ((1 << _END_SHIFT) - 1), queue >> _END_SHIFT
        leave_if(first >= end)
        task, rest = (first, queue + 1) if from_front else (end - 1, queue - (1 << _END_SHIFT))
        with k.when(k.compare_and_swap(stream + Stream.QUEUE, queue, rest)):
            kernel, operands = (
                stream.pointer_at(n, k.I64) for n in (Stream.KERNEL, Stream.OPERANDS)
            )
            k.call(kernel, frame, operands, task, -1, scratch)
            k.atomic_add(stream + Stream.UNFINISHED, -1)
            has_worked.value = True
    return has_worked.value


def idle(spins: k.Variable, *, may_nap: bool) -> None:
    """A long wait is mostly for a host step, which may have a use for this core."""
    k.pause()
    spins.value += 1
    with k.when((spins.value % _SPINS_BETWEEN_YIELDS).eq(0)):
        k.call_for(k.I32, "sched_yield")
    if may_nap:
        with k.when(spins.value > _SPINS_BEFORE_NAPS):
            k.call_for(k.I32, "usleep", k.literal(_NAP_MICROSECONDS, k.I32))
