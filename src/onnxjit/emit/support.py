"""The functions that every program calls. Each leaves any failure in the frame's status."""

from enum import IntEnum
from functools import cache

from onnxjit import jit as k
from onnxjit.emit import binding, deputies, interpreter, pool, sharing
from onnxjit.emit.clock import nanoseconds
from onnxjit.emit.pool import WORDS
from onnxjit.jit.linker import link
from onnxjit.plan.arena import ALIGNMENT
from onnxjit.runtime.frame import Frame, Status, Tally
from onnxjit.runtime.image import Image
from onnxjit.runtime.memory import HUGE_PAGE

RESERVE, PLACE, RUN_STEPS = "onnxjit_reserve", "onnxjit_place", "onnxjit_run_steps"
LAUNCH, WORK, RELEASE = "onnxjit_launch", "onnxjit_work", "onnxjit_release"
MOST_BYTES = 1 << 46

_MADV_HUGEPAGE = 14


class _Step(IntEnum):
    """A row of the table of steps. The first four are the frame words that hold these things."""

    KERNEL = 0
    TASKS = 1
    OPERATIONS = 2
    BYTES = 3
    OPERAND_WORDS = 4
    OPERANDS = 5


def routines(target: k.Target, releases_x87: bool) -> dict[str, k.Routine]:
    return {
        RESERVE: _reserve(target),
        RELEASE: deputies.release(target),
        PLACE: _place(target),
        RUN_STEPS: _run_steps(target),
        LAUNCH: pool.launch(target),
        WORK: pool.work(target, releases_x87),
    }


@cache
def support_image(target: k.Target, releases_x87: bool) -> Image:
    for_python = {
        "onnxjit_call": binding.call(target),
        "onnxjit_call_host": interpreter.call_host(target),
        "onnxjit_check_signals": interpreter.check_signals(target),
    }
    return link(routines(target, releases_x87) | for_python)


def fail(frame: k.Pointer, status: k.Integer) -> None:
    frame[Frame.STATUS] = status
    k.leave()


def stop_if_failed(frame: k.Pointer) -> None:
    with k.when(frame[Frame.STATUS].ne(0)):
        k.leave()


def stop_if_interrupted(frame: k.Pointer, share: k.Integer) -> None:
    """By the cancel word, a failed principal, or a signal handler that raises.

    In a run's own frame, only the caller's `share` is 0.
    """
    principal = frame.pointer_at(Frame.PRINCIPAL, k.I64)
    with k.when(principal.address.ne(0)), k.when(k.atomic_load(principal + Frame.STATUS).ne(0)):
        fail(frame, Status.CANCELLED)
    with k.when(k.atomic_load(frame.pointer_at(Frame.CANCEL, k.I64)).ne(0)):
        fail(frame, Status.CANCELLED)
    with k.when(k.as_value(share).eq(0)):
        countdown = frame[Frame.COUNTDOWN]
        with k.when(countdown > 1):
            frame[Frame.COUNTDOWN] = countdown - 1
        with k.when(countdown.eq(1)):
            k.call(frame.pointer_at(Frame.CHECK_SIGNALS, k.U8), frame)
            stop_if_failed(frame)


@cache
def _reserve(target: k.Target) -> k.Routine:
    """`(frame, cell, size, kept)` gives a cell room for `size` bytes, keeping its first `kept`."""

    def body(frame: k.Pointer, cell: k.Pointer, size: k.Value, kept: k.Value) -> None:
        with k.when(size < cell[1]):
            k.leave()
        with k.when(size > MOST_BYTES):
            fail(frame, Status.OUT_OF_MEMORY)
        alignment = k.select(size >= HUGE_PAGE // 2, HUGE_PAGE, ALIGNMENT)
        capacity = (size + kept + alignment) & -alignment  # what is appended to doubles
        block = k.call_for_pointer("aligned_alloc", alignment, capacity)
        with k.when(block.address.eq(0)):
            fail(frame, Status.OUT_OF_MEMORY)
        with k.when(alignment.eq(HUGE_PAGE)):
            k.call_for(k.I32, "madvise", block, capacity, k.literal(_MADV_HUGEPAGE, k.I32))
        k.copy_bytes(block, cell.pointer_at(0, k.U8), kept)
        k.call("free", cell.pointer_at(0, k.U8))
        cell.set_pointer(0, block)
        cell[1] = capacity

    return k.define("reserve", target, [WORDS, WORDS, k.I64, k.I64], body)


def _place(target: k.Target) -> k.Routine:
    """`(frame, table, cell, scratch)` lays out a segment's buffers, and sees to its scratch.

    The table is a count, and then for each buffer, lowest first: its frame word, the word that
    holds its size, a count, and the frame words of that many buffers that lie below it. The word
    after a buffer's own holds the offset of its end.
    """

    def body(frame: k.Pointer, table: k.Pointer, cell: k.Pointer, scratch: k.Value) -> None:
        total, cursor = k.Variable(0), k.Variable(1)
        for _ in k.loop(table[0]):
            entry, start = table + cursor.value, k.Variable(0)
            for below in k.loop(entry[2]):
                start.value = k.larger(start.value, frame[entry[3 + below] + 1])
            end = k.smaller(start.value + frame[entry[1]], 2 * MOST_BYTES)
            frame[entry[0] + 1] = end
            total.value = k.larger(total.value, end)
            cursor.value += 3 + entry[2]
        k.call(_reserve(target), frame, cell, total.value, 0)
        cursor.value = 1
        for _ in k.loop(table[0]):
            entry = table + cursor.value
            start_offset = frame[entry[0] + 1] - frame[entry[1]]
            frame.set_pointer(entry[0], cell.pointer_at(0, k.U8) + start_offset)
            cursor.value += 3 + entry[2]
        with k.when(scratch > frame[Frame.SCRATCH_SHARE]):
            k.call(
                _reserve(target), frame, frame + Frame.SCRATCH, scratch * frame[Frame.THREADS], 0
            )
            stop_if_failed(frame)
            frame[Frame.SCRATCH_SHARE] = scratch

    return k.define("place", target, [WORDS, WORDS, WORDS, k.I64], body)


def _run_steps(target: k.Target) -> k.Routine:
    """`(frame, table, first, end, share, stream)` launches the steps with these numbers.

    `stream` is null unless they are part of one.
    """

    def body(
        frame: k.Pointer,
        table: k.Pointer,
        first: k.Value,
        end: k.Value,
        share: k.Value,
        stream: k.Pointer,
    ) -> None:
        profile, cursor = frame.pointer_at(Frame.PROFILE, k.I64), k.Variable(0)
        for number in k.loop(first, end):
            step = table + cursor.value
            kernel, tasks = frame.pointer_at(step[_Step.KERNEL], k.I64), frame[step[_Step.TASKS]]
            for is_timed in k.both_ways(profile.address.ne(0)):
                start = nanoseconds() if is_timed else 0
                arguments = frame, kernel, step + _Step.OPERANDS, tasks, share
                for is_streamed in k.both_ways(stream.address.ne(0)):
                    if is_streamed:
                        k.call(sharing.offer(target), *arguments, stream)
                    else:
                        k.call(pool.launch(target), *arguments)
                if is_timed:
                    _count(profile + number * Tally.SIZE, frame, step, start)
            stop_if_failed(frame)
            stop_if_interrupted(frame, share)
            cursor.value += step[_Step.OPERAND_WORDS] + _Step.OPERANDS

    return k.define("run_steps", target, [WORDS, WORDS, k.I64, k.I64, k.I64, WORDS], body)


def _count(tally: k.Pointer, frame: k.Pointer, step: k.Pointer, start: k.Integer) -> None:
    """Deputies run the same steps at once."""
    k.atomic_add(tally + Tally.NANOSECONDS, nanoseconds() - start)
    with k.when(k.atomic_add(tally + Tally.CALLS, 1).eq(0)):
        tally[Tally.FIRST_START] = start
    for name in ("TASKS", "OPERATIONS", "BYTES"):
        k.atomic_add(tally + Tally[name], frame[step[_Step[name]]])
