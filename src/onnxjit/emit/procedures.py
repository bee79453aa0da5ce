"""The code that runs a procedure's steps."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from onnxjit import dims, errors
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.emit import support
from onnxjit.emit.frame import FrameCode
from onnxjit.emit.parts import run_in_parts
from onnxjit.emit.streams import run_streams
from onnxjit.kernels.base import THREADS, Kernel
from onnxjit.lower import steps as S
from onnxjit.plan.segments import Segment, plan
from onnxjit.plan.streams import Stage
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.program import HostStep


def run_segment(frame: FrameCode, segment: Segment) -> None:
    frame.check(segment.checks)
    ledger = frame.ledger
    launches = [step for step in segment.steps if isinstance(step, S.Launch)]
    tasks = {kernel: kernel.tasks() for kernel in dict.fromkeys(step.kernel for step in launches)}
    counts = {step: step.is_needed * tasks[step.kernel] for step in launches}
    words = frame.size_words([
        *(allocation.nbytes for allocation in segment.allocations),
        *counts.values(),
        *(size for step in launches for size in step.stand_ins.values()),
        *(size for step in launches for size in ledger.work_of(step)),
    ])  # fmt: skip
    # Scratch memory cannot move once streams are running, so their bodies' is set aside here.
    streamed = [step for stage in segment.stages if len(stage) > 1 for step in _all_steps(stage)]
    for parts in (step for step in streamed if isinstance(step, S.Parts)):
        [rows] = frame.sizes([parts.all_rows])  # Any fewer run on a deputy, with its own scratch.
        frame.set_symbols([(parts.rows, rows)], [parts.rows])
    _place(frame, segment, words, [*tasks, *_kernels(streamed)])

    def row_of(launch: S.Launch) -> list[int]:
        return ledger.step_entry(launch, words[counts[launch]], words)

    def exchange(frame: FrameCode, step: S.Exchange) -> None:
        _exchange(frame, step, segment.known)

    def overlaps(stage: Stage) -> bool:
        """Within a stream, the other threads are at work already."""
        return len(stage) > 1 and frame.stream is None

    for are_streams, stages in itertools.groupby(segment.stages, overlaps):
        if are_streams:
            for stage in stages:
                [crew] = frame.sizes([_crew(stage)])
                run_streams(frame, stage, crew, row_of, exchange)
            continue
        in_order = (member.step for stage in stages for member in stage)
        for _, steps in itertools.groupby(in_order, lambda step: isinstance(step, S.Launch)):
            first, table = len(ledger.kernel_steps), []
            for step in steps:
                if isinstance(step, S.Launch):
                    table += row_of(step)
                else:
                    exchange(frame, step)
            if table:
                _run_table(frame, table, first)


def _place(
    frame: FrameCode, segment: Segment, size_words: Mapping[Size, int], kernels: Sequence[Kernel]
) -> None:
    """Lay out the segment's arena, and find scratch memory for these kernels."""
    has_parts = any(isinstance(step, S.Parts) for step in segment.steps)
    if not (segment.allocations or kernels or has_parts):
        return
    ledger, table = frame.ledger, []
    places: dict[Hashable, int] = {}
    for allocation in segment.allocations:
        if allocation.place not in places:
            own, *below = map(ledger.buffer_word, (allocation.buffer, *allocation.below))
            table += [own, size_words[allocation.nbytes], len(below), *below]
            places[allocation.place] = own
        tenants = allocation.buffer, *allocation.life.heirs
        ledger.buffer_words.update(dict.fromkeys(tenants, places[allocation.place]))
    scratch: k.Integer = 1  # so that its share tells one thread from another
    for size in frame.sizes(dict.fromkeys(kernel.scratch_bytes() for kernel in kernels)):
        scratch = k.larger(scratch, size)
    share = (k.smaller(scratch, support.MOST_BYTES) + 127) & -128
    cell = frame.words + ledger.new_cell()
    k.call(support.PLACE, frame.words, frame.table([len(places), *table]), cell, share)
    support.stop_if_failed(frame.words)


def _run_table(frame: FrameCode, table: Sequence[int], first: int) -> None:
    numbers = first, len(frame.ledger.kernel_steps)
    stream = k.null() if frame.stream is None else frame.stream
    k.call(
        support.RUN_STEPS, frame.words, frame.table(table), *numbers, frame.scratch_share, stream
    )
    support.stop_if_failed(frame.words)


def _all_steps(stage: Stage) -> Iterable[S.Step]:
    return (step for member in stage for step in S.with_nested(member.step))


def _kernels(steps: Iterable[S.Step]) -> Iterable[Kernel]:
    return dict.fromkeys(step.kernel for step in steps if isinstance(step, S.Launch))


def _crew(stage: Stage) -> Size:
    """A thread for each stream, or as many as the widest step can use."""
    streams = len({member.stream for member in stage})
    widths = dict.fromkeys([streams, *(kernel.tasks() for kernel in _kernels(_all_steps(stage)))])
    return dims.minimum(functools.reduce(dims.maximum, widths), THREADS)


def _exchange(frame: FrameCode, step: S.Exchange, known: frozenset[Symbol]) -> None:
    match step:
        case S.CallHost():
            _call_host(frame, step)
        case S.Fork():
            _fork(frame, step, known)
        case S.Repeat():
            _repeat(frame, step, known)
        case S.Parts(body=body):
            provided = [result.buffer for result in body.results]
            run_in_parts(frame, step, lambda own: _run(own, body, known | {step.rows}, provided))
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
    _run(frame, procedure, known)


def _run(
    frame: FrameCode,
    procedure: S.Procedure,
    known: frozenset[Symbol],
    provided: Sequence[S.Buffer] = (),
) -> None:
    for segment in plan(procedure, known, provided, parallel=frame.ledger.parallel):
        run_segment(frame, segment)


def _call_host(frame: FrameCode, step: S.CallHost) -> None:
    ledger = frame.ledger
    sources, results = (
        tuple(map(ledger.new_port, arrays)) for arrays in (step.sources, step.results)
    )
    for port, source in zip(sources, step.sources, strict=True):
        frame.write_port(port, source)
    k.call(frame.words.pointer_at(Frame.HOST, k.U8), frame.words, len(ledger.host_steps))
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
        support.stop_if_interrupted(frame.words, frame.scratch_share)
        arguments = (frame.address(array.buffer) for array in (*states, *rest[step.states :]))
        _call(frame, step.body, [trip, *arguments], known.union(step.defines))
        is_going.value = frame.address(go_on.buffer)[0].ne(0)
        for stack, piece in zip(stacks, outcomes[step.states :], strict=True):
            append(stack, piece, trip[0])
        carry(outcomes[: step.states])
        trip[0] += 1
    frame.set_symbols(((stack.shape[0], trip[0]) for stack in stacks), step.defines)
