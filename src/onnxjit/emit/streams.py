"""Running the streams of a stage.

A stream is a list of orders, and its position in that list is its notification to the others. A
thread that comes to a wait puts the stream down and looks for another, so no thread is ever tied
to a stream that cannot go on: one thread alone gets through them all.
"""

import itertools
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache

from onnxjit import jit as k
from onnxjit.emit import sharing, support
from onnxjit.emit.frame import FrameCode
from onnxjit.emit.pool import WORDS
from onnxjit.lower.steps import Exchange, Launch
from onnxjit.plan.streams import Stage
from onnxjit.runtime.frame import Frame, Stream


class _Order(IntEnum):
    """Each has two arguments."""

    WAIT = 0
    """Until this stream has passed this position."""
    LAUNCH = 1
    """The step whose row lies at this offset in the data, and which has this number."""
    CALL = 2
    """The routine in this frame word."""


_ORDER_WORDS = 3


def run_streams(
    frame: FrameCode,
    stage: Stage,
    crew: k.Integer,
    row_of: Callable[[Launch], list[int]],
    emit_exchange: Callable[[FrameCode, Exchange], None],
) -> None:
    """Run them on `crew` threads, and wait at the barrier for all of them."""
    ledger = frame.ledger
    streams: list[list[int]] = [[] for _ in range(1 + max(member.stream for member in stage))]
    positions: list[int] = []
    for member in stage:
        orders, number = streams[member.stream], len(ledger.kernel_steps)
        for awaited in member.waits_for:
            orders += [_Order.WAIT, stage[awaited].stream, positions[awaited]]
        positions.append(len(orders))
        if isinstance(member.step, Launch):
            orders += [_Order.LAUNCH, ledger.add_table(row_of(member.step)), number]
        else:
            orders += [_Order.CALL, _routine_for(frame, member.step, emit_exchange), 0]
    starts = itertools.accumulate(map(len, streams), initial=len(streams) + 2)
    states = frame.words + ledger.new_words(Stream.SIZE * len(streams))
    k.fill_bytes(states, 0, 8 * Stream.SIZE * len(streams))
    operands = k.stack(k.I64, 2)
    operands.set_pointer(0, frame.table([len(streams), *starts, *itertools.chain(*streams)]))
    operands.set_pointer(1, states)
    serve = frame.words.pointer_at(ledger.routine_word(_serve(ledger.target)), k.I64)
    k.call(support.LAUNCH, frame.words, serve, operands, crew, frame.scratch_share)
    support.stop_if_failed(frame.words)


def _routine_for(
    frame: FrameCode, step: Exchange, emit_exchange: Callable[[FrameCode, Exchange], None]
) -> int:
    ledger = frame.ledger

    def body(words: k.Pointer, share: k.Value, stream: k.Pointer) -> None:
        emit_exchange(FrameCode(ledger, words, share, stream), step)
        support.stop_if_interrupted(words, share)

    return ledger.routine_word(k.define("exchange", ledger.target, [WORDS, k.I64, WORDS], body))


@cache
def _serve(target: k.Target) -> k.Routine:
    """A kernel, each of whose tasks works on any of the streams until all of them are over."""

    def body(
        frame: k.Pointer, operands: k.Pointer, task: k.Value, _: k.Value, scratch: k.Pointer
    ) -> None:
        streams = _Streams(frame, operands, scratch)
        spins = k.Variable(0)
        with k.forever() as leave_if:
            leave_if(k.atomic_load(frame + Frame.STATUS).ne(0))
            is_over, has_worked = k.Variable(True), k.Variable(False)
            for number in streams.starting_at(task):
                is_over.value &= streams.is_over(number)
                with k.when(streams.take(number)):
                    streams.advance(number)
                    has_worked.value = True
            leave_if(is_over.value)
            for number in streams.starting_at(task):
                with k.when(~has_worked.value):
                    state = streams.state(number)
                    has_worked.value = sharing.take_tasks(frame, state, scratch, from_front=False)
            spins.value = k.select(has_worked.value, 0, spins.value)
            support.stop_if_interrupted(frame, streams.share)
            sharing.idle(spins, may_nap=True)

    return k.define("serve", target, [WORDS, WORDS, k.I64, k.I64, k.PointerTo(k.U8)], body)


class _Streams:
    """The table is a count, where each stream's orders start and the last's end, and the orders."""

    def __init__(self, frame: k.Pointer, operands: k.Pointer, scratch: k.Pointer) -> None:
        self._frame, self.share = frame, scratch.address - frame[Frame.SCRATCH]
        self._table, self._states = (operands.pointer_at(n, k.I64) for n in (0, 1))

    def starting_at(self, first: k.Value) -> Iterator[k.Value]:
        """Each thread has a stream that it tries first, and so finds its data in its cache."""
        count = self._table[0]
        for distance in k.loop(count):
            yield (first + distance) % count

    def state(self, number: k.Value) -> k.Pointer:
        return self._states + number * Stream.SIZE

    def is_over(self, number: k.Value) -> k.Value:
        return self._position(number) >= self._length(number)

    def take(self, number: k.Value) -> k.Value:
        """Whether the stream can go on, and is now this thread's."""
        taken, is_mine = self.state(number) + Stream.TAKEN, k.Variable(False)
        with k.when(k.atomic_load(taken).eq(0)), k.when(self._can_go_on(number)):
            is_mine.value = k.compare_and_swap(taken, 0, 1)
        return is_mine.value

    def advance(self, number: k.Value) -> None:
        """Carry out orders as far as can be. A step that fails notifies nobody."""
        frame, state = self._frame, self.state(number)
        with k.forever() as leave_if:
            leave_if(~self._can_go_on(number))
            position = self._position(number)
            order = self._orders(number) + position
            with k.when(order[0].eq(_Order.LAUNCH)):
                row = frame.pointer_at(Frame.DATA, k.U8) + order[1]
                k.call(support.RUN_STEPS, frame, row, order[2], order[2] + 1, self.share, state)
            with k.when(order[0].eq(_Order.CALL)):
                k.call(frame.pointer_at(order[1], k.U8), frame, self.share, state)
            support.stop_if_failed(frame)
            k.atomic_store(state + Stream.POSITION, position + _ORDER_WORDS)
        k.atomic_store(state + Stream.TAKEN, 0)

    def _can_go_on(self, number: k.Value) -> k.Value:
        position = self._position(number)
        order = self._orders(number) + position
        can = k.Variable(position < self._length(number))
        with k.when(can.value), k.when(order[0].eq(_Order.WAIT)):
            can.value = self._position(order[1]) > order[2]
        return can.value

    def _position(self, number: k.Value) -> k.Value:
        return k.atomic_load(self.state(number) + Stream.POSITION)

    def _orders(self, number: k.Value) -> k.Pointer:
        return self._table + self._table[1 + number]

    def _length(self, number: k.Value) -> k.Value:
        return self._table[2 + number] - self._table[1 + number]
