"""Frames on which other threads run steps alone, each with memory of its own.

A program's data begins with the `Layout` of its frames.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from onnxjit import jit as k
from onnxjit.emit.interpreter import is_main_thread
from onnxjit.emit.pool import WORDS
from onnxjit.runtime.frame import MOST_REPORTED, Frame, Status

_GAP = 16
"""No two deputies share a cache line."""


class Layout(IntEnum):
    WORDS = 0
    CELLS = 1
    """How many there are."""
    TABLE = 2
    """Where in the data their words are listed, in order."""
    SIZE = 3


def provide(frame: k.Pointer) -> None:
    """See to it that there is a deputy for each thread. Two streams may do so at once."""
    with k.when(k.atomic_load(frame + Frame.DEPUTIES).eq(0)):
        block = k.call_for_pointer("calloc", frame[Frame.THREADS], 8 * _stride(frame))
        with k.when(block.address.eq(0)):
            frame[Frame.STATUS] = Status.OUT_OF_MEMORY
            k.leave()
        frame[Frame.DEPUTIES + 1] = frame[Frame.THREADS]
        with k.when(~k.compare_and_swap(frame + Frame.DEPUTIES, 0, block.address)):
            k.call("free", block)


def appoint(frame: k.Pointer, scratch: k.Pointer) -> k.Pointer:
    """A copy of the frame but for its cells, for the thread that has this scratch memory."""
    thread = (scratch.address - frame[Frame.SCRATCH]) // frame[Frame.SCRATCH_SHARE]
    deputy, start = _deputy(frame, thread), k.Variable(0)
    scratch_share = deputy[Frame.SCRATCH_SHARE]

    def copy_up_to(stop: k.Value) -> None:
        k.copy_bytes(deputy + start.value, frame + start.value, 8 * (stop - start.value))

    for cell in _cells(frame):
        copy_up_to(cell)
        start.value = cell + 2
    copy_up_to(_layout(frame)[Layout.WORDS])
    deputy[Frame.THREADS], deputy[Frame.SCRATCH_SHARE] = 1, scratch_share
    deputy.set_pointer(Frame.PRINCIPAL, frame)
    return deputy


def pass_on_failure(deputy: k.Pointer, frame: k.Pointer) -> None:
    with k.when(deputy[Frame.RAISED].ne(0) & is_main_thread(frame)):  # by a signal handler
        k.copy_bytes(frame + Frame.RAISED, deputy + Frame.RAISED, 8 * 3)
    with k.when(k.compare_and_swap(frame + Frame.STATUS, 0, deputy[Frame.STATUS])):
        k.copy_bytes(frame + Frame.REPORTED, deputy + Frame.REPORTED, 8 * MOST_REPORTED)


@cache
def release(target: k.Target) -> k.Routine:
    """`(frame)` frees all the memory that a frame and its deputies own."""

    def body(frame: k.Pointer) -> None:
        def free_cells_of(owner: k.Pointer) -> None:
            for cell in _cells(frame):
                k.call("free", owner.pointer_at(cell, k.U8))

        for number in k.loop(frame[Frame.DEPUTIES + 1]):
            free_cells_of(_deputy(frame, number))
        free_cells_of(frame)

    return k.define("release", target, [WORDS], body)


def _deputy(frame: k.Pointer, number: k.Integer) -> k.Pointer:
    return frame.pointer_at(Frame.DEPUTIES, k.I64) + number * _stride(frame)


def _stride(frame: k.Pointer) -> k.Value:
    return _layout(frame)[Layout.WORDS] + _GAP


def _cells(frame: k.Pointer) -> Iterator[k.Value]:
    layout = _layout(frame)
    table = (layout.view(k.U8) + layout[Layout.TABLE]).view(k.I64)
    for number in k.loop(layout[Layout.CELLS]):
        yield table[number]


def _layout(frame: k.Pointer) -> k.Pointer:
    return frame.pointer_at(Frame.DATA, k.I64)
