"""The code that runs a procedure's steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.emit import support
from onnxjit.emit.frame import FrameCode
from onnxjit.emit.pool import WORDS
from onnxjit.kernels.base import THREADS, Kernel
from onnxjit.lower import steps as S
from onnxjit.plan.segments import Segment, plan
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.program import HostStep


def run_segment(frame: FrameCode, segment: Segment) -> None:
    frame.check(segment.checks)
    launches = [step for step in segment.steps if isinstance(step, S.Launch)]
    tasks = {kernel: kernel.tasks() for kernel in dict.fromkeys(step.kernel for step in launches)}
    sizes = {
        a.buffer: dims.round_up(a.buffer.nbytes, support.ALIGNMENT) for a in segment.allocations
    }
    stand_ins = (size for step in launches for size in step.stand_ins.values())
    work = (size for step in launches for size in frame.ledger.work_of(step))
    words = frame.size_words([*sizes.values(), *tasks.values(), *stand_ins, *work])
    # Scratch memory cannot move once streams are running, so theirs is set aside here.
    streamed = [kernel for step in segment.steps for kernel in _streamed_kernels(step)]
    if segment.allocations or launches or streamed:
        table = [len(segment.allocations)]
        for allocation in segment.allocations:
            own, *below = map(frame.ledger.buffer_word, (allocation.buffer, *allocation.below))
            table += [own, words[sizes[allocation.buffer]], len(below), *below]
        scratch: k.Integer = 0
        for size in frame.sizes(
            dict.fromkeys(kernel.scratch_bytes() for kernel in (*tasks, *streamed))
        ):
            scratch = k.larger(scratch, size)
        share = (k.smaller(scratch, support.MOST_BYTES) + 127) & -128
        k.call(
            support.PLACE,
            frame.words,
            frame.table(table),
            frame.words + frame.ledger.new_cell(),
            share,
        )
        support.stop_if_failed(frame.words)
    for is_launch, steps in itertools.groupby(
        segment.steps, lambda step: isinstance(step, S.Launch)
    ):
        first, table = len(frame.ledger.kernel_steps), []
        for step in steps:
            if isinstance(step, S.Launch):
                table += frame.ledger.step_entry(step, words[tasks[step.kernel]], words)
            else:
                _exchange(frame, step, segment.known)
        if is_launch:
            k.call(
                support.RUN_STEPS,
                frame.words,
                frame.table(table),
                first,
                len(frame.ledger.kernel_steps),
                frame.scratch_share,
            )
            support.stop_if_failed(frame.words)


def _exchange(frame: FrameCode, step: S.Exchange | S.Streams, known: frozenset[Symbol]) -> None:
    match step:
        case S.Streams():
            _streams(frame, step, known)
        case S.CallHost():
            _call_host(frame, step)
        case S.Fork():
            _fork(frame, step, known)
        case S.Repeat():
            _repeat(frame, step, known)
        case S.ReadSizes():
            values = frame.address(step.sources[0].buffer, k.I64)
            limits = frame.sizes(symbol.most for symbol in step.defines)
            for number, (symbol, most) in enumerate(zip(step.defines, limits, strict=True)):
                value = k.larger(k.smaller(values[number], most), symbol.least)
                frame.set_symbols([(symbol, value)], step.defines)


def _call(
    frame: FrameCode,
    procedure: S.Procedure,
    arguments: Sequence[k.Pointer],
    known: frozenset[Symbol],
) -> None:
    for parameter, argument in zip(procedure.parameters, arguments, strict=True):
        frame.set_address(parameter.buffer, argument)
    for segment in plan(procedure, known):
        run_segment(frame, segment)


def _call_host(frame: FrameCode, step: S.CallHost) -> None:
    ledger = frame.ledger
    sources, results = (
        tuple(map(ledger.new_port, arrays)) for arrays in (step.sources, step.results)
    )
    for port, source in zip(sources, step.sources, strict=True):
        frame.write_port(port, source)
    k.call(frame.words.pointer_at(Frame.HOST, k.U8), len(ledger.host_steps))
    ledger.host_steps.append(
        HostStep(step.origin, step.call.function, step.call.keywords, sources, results)
    )
    support.stop_if_failed(frame.words)
    for port, result in zip(results, step.results, strict=True):
        actual = frame.read_port(port, result, step.defines)
        frame.check_shape(actual, result.shape, f"{step.origin}: a result", errors.Fail)


def _fork(frame: FrameCode, step: S.Fork, known: frozenset[Symbol]) -> None:
    """The results stay where the branch left them: nothing else uses its arena."""
    condition, *arguments = (frame.address(source.buffer) for source in step.sources)
    for holds in k.both_ways(condition[0].ne(0)):
        branch = step.if_true if holds else step.if_false
        _call(frame, branch, arguments, known)
        for result, value in zip(step.results, branch.results, strict=True):
            frame.set_address(result.buffer, frame.address(value.buffer))
            frame.set_symbols(
                zip(result.shape, frame.sizes(value.shape), strict=True), step.defines
            )


def _streamed_kernels(step: S.Step) -> list[Kernel]:
    loops = step.loops if isinstance(step, S.Streams) else ()
    return [
        inner.kernel for loop in loops for inner in loop.body.steps if isinstance(inner, S.Launch)
    ]


def _streams(frame: FrameCode, step: S.Streams, known: frozenset[Symbol]) -> None:
    """A thread for each loop, unless their steps could keep more threads than that busy."""
    ledger, count = frame.ledger, len(step.loops)

    def stream(words: k.Pointer, only_task: k.Pointer, task: k.Value, scratch: k.Pointer) -> None:
        own = FrameCode(ledger, words, scratch.address - words[Frame.SCRATCH])
        for number, loop in enumerate(step.loops):
            with k.when(task.eq(number) | only_task[0].ne(0)):
                _repeat(own, loop, known)

    word = ledger.new_words(1)
    ledger.routines[word] = k.define("stream", ledger.target, [WORDS, WORDS, k.I64, WORDS], stream)
    widest = functools.reduce(
        dims.maximum, [1, *(kernel.tasks() for kernel in _streamed_kernels(step))]
    )
    [is_wide] = frame.sizes([dims.at_most(count + 1, dims.minimum(widest, THREADS))])
    only_task = k.stack(k.I64, 1)
    only_task[0] = is_wide
    routine, tasks = frame.words.pointer_at(word, k.I64), count - (count - 1) * is_wide
    k.call(support.LAUNCH, frame.words, routine, only_task, tasks, frame.scratch_share)
    support.stop_if_failed(frame.words)


def _repeat(frame: FrameCode, step: S.Repeat, known: frozenset[Symbol]) -> None:
    most_trips, start, *rest = step.sources
    states, stacks = step.results[: step.states], step.results[step.states :]
    go_on, *outcomes = step.body.results
    cells = {result.buffer: frame.ledger.new_cell() for result in step.results}

    def carry(values: Sequence[S.Dense]) -> None:
        """The sizes are all read before any is set, since each may depend on the others."""
        measured = [frame.sizes((value.nbytes, *value.shape)) for value in values]
        for state, value, (size, *shape) in zip(states, values, measured, strict=True):
            frame.set_address(state.buffer, frame.reserve(cells[state.buffer], size))
            k.copy_bytes(frame.address(state.buffer), frame.address(value.buffer), size)
            frame.set_symbols(zip(state.shape, shape, strict=True), step.defines)

    def append(stack: S.Dense, piece: S.Dense, count: k.Value) -> None:
        size, *shape = frame.sizes((piece.nbytes, *piece.shape))
        with k.when(count.eq(0)):
            frame.set_symbols(zip(stack.shape[1:], shape, strict=True), step.defines)
        frame.check_shape(shape, stack.shape[1:], f"{step.origin}: a scan output", errors.Fail)
        frame.set_address(
            stack.buffer, frame.reserve(cells[stack.buffer], (count + 1) * size, count * size)
        )
        k.copy_bytes(frame.address(stack.buffer) + count * size, frame.address(piece.buffer), size)

    frame.set_symbols(((symbol, 0) for symbol in step.defines), step.defines)
    carry(rest[: step.states])
    trip = frame.words + frame.ledger.new_words(1)
    trip[0] = 0
    is_going = k.Variable(frame.address(start.buffer)[0].ne(0))
    with k.forever() as leave_if:
        leave_if(~is_going.value | (trip[0] >= frame.address(most_trips.buffer, k.I64)[0]))
        support.stop_if_cancelled(frame.words)
        arguments = (frame.address(array.buffer) for array in (*states, *rest[step.states :]))
        _call(frame, step.body, [trip, *arguments], known.union(step.defines))
        is_going.value = frame.address(go_on.buffer)[0].ne(0)
        for stack, piece in zip(stacks, outcomes[step.states :], strict=True):
            append(stack, piece, trip[0])
        carry(outcomes[: step.states])
        trip[0] += 1
    frame.set_symbols(((stack.shape[0], trip[0]) for stack in stacks), step.defines)
