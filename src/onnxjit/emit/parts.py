"""Running a step's body on parts of its rows, each on one thread."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.emit import deputies, sharing, support
from onnxjit.emit.frame import FrameCode
from onnxjit.emit.pool import WORDS
from onnxjit.lower.steps import Parts
from onnxjit.plan.batches import division_of
from onnxjit.runtime.frame import Frame


class _Work(IntEnum):
    ROUTINE = 0
    NEXT_PART = 1
    ROWS = 2
    FULL_PARTS = 3
    FULL_ROWS = 4
    LAST_ROWS = 5
    SIZE = 6


def run_in_parts(frame: FrameCode, step: Parts, emit_body: Callable[[FrameCode], None]) -> None:
    """Rows that are not divided run as any other steps do, on all the threads."""
    ledger, words = frame.ledger, frame.words

    def part(
        words: k.Pointer, first: k.Value, count: k.Value, share: k.Value, stream: k.Pointer
    ) -> None:
        own = FrameCode(ledger, words, share, None if frame.stream is None else stream)
        _select_part(own, step, first, count)
        emit_body(own)

    def address_of(routine: k.Routine) -> k.Pointer:
        return words.pointer_at(ledger.routine_word(routine), k.I64)

    routine = address_of(k.define("part", ledger.target, [WORDS, *[k.I64] * 3, WORDS], part))
    rows, crew, full_parts, full_rows, last_rows = frame.sizes([step.all_rows, *division_of(step)])
    is_deputy = words[Frame.PRINCIPAL].ne(0)  # which has none of its own
    for is_whole in k.both_ways(k.as_value(last_rows).eq(rows) | is_deputy):
        if is_whole:
            k.call(routine, words, 0, rows, frame.scratch_share, frame.stream or k.null())
            continue
        work = k.stack(k.I64, _Work.SIZE)
        for word, value in enumerate([routine.address, 0, rows, full_parts, full_rows, last_rows]):
            work[word] = value
        deputies.provide(words)
        arguments = words, address_of(_serve(ledger.target)), work, crew, frame.scratch_share
        if frame.stream is None:
            k.call(support.LAUNCH, *arguments)
        else:
            k.call(sharing.offer(ledger.target), *arguments, frame.stream)
    support.stop_if_failed(words)


def _select_part(frame: FrameCode, step: Parts, first: k.Integer, count: k.Integer) -> None:
    frame.set_symbols([(step.rows, count)], [step.rows])
    inner = *step.body.parameters, *step.body.results
    strides = frame.sizes(dims.substitute(array.nbytes, {step.rows: 1}) for array in inner)
    for part, whole, stride in zip(inner, step.buffers, strides, strict=True):
        frame.set_address(part.buffer, frame.address(whole) + first * stride)


@cache
def _serve(target: k.Target) -> k.Routine:
    """A kernel, each of whose tasks runs parts on its thread's deputy until none is left."""

    def body(
        frame: k.Pointer, work: k.Pointer, _: k.Value, __: k.Value, scratch: k.Pointer
    ) -> None:
        deputy, rows = deputies.appoint(frame, scratch), work[_Work.ROWS]
        full_parts, full_rows = work[_Work.FULL_PARTS], work[_Work.FULL_ROWS]
        last_rows = work[_Work.LAST_ROWS]
        with k.forever() as leave_if:
            number = k.atomic_add(work + _Work.NEXT_PART, 1)
            full_before = k.smaller(number, full_parts)
            first = full_before * full_rows + (number - full_before) * last_rows
            leave_if((first >= rows) | k.atomic_load(frame + Frame.STATUS).ne(0))
            count = k.smaller(k.select(number < full_parts, full_rows, last_rows), rows - first)
            k.call(work.pointer_at(_Work.ROUTINE, k.U8), deputy, first, count, 0, k.null())
            with k.when(deputy[Frame.STATUS].ne(0)):
                deputies.pass_on_failure(deputy, frame)

    return k.define("serve_parts", target, [WORDS, WORDS, k.I64, k.I64, k.PointerTo(k.U8)], body)
