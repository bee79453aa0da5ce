"""A program's two entry points.

`prepare` checks the inputs' sizes and works out the outputs', so that the caller can allocate
them. `execute` does the rest.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxjit import dims, errors
from onnxjit import jit as k
from onnxjit.emit.frame import FrameCode
from onnxjit.emit.ledger import Ledger
from onnxjit.emit.pool import WORDS
from onnxjit.emit.procedures import run_segment
from onnxjit.emit.support import support_image
from onnxjit.jit import float_mode
from onnxjit.jit.linker import link
from onnxjit.lower.steps import Launch, Procedure, with_nested
from onnxjit.plan.batches import samples_at_once
from onnxjit.plan.segments import plan
from onnxjit.runtime.program import Program

_OPERATIONS_WORTH_RELEASING = 2_000_000
"""Releasing the x87 unit takes about 0.15 µs."""


def emit_program(
    procedure: Procedure,
    input_dtypes: Mapping[str, k.DType],
    output_dtypes: Sequence[k.DType],
    objects: Sequence[Any],
    target: k.Target,
    progress: Callable[[int, int], None] | None,
    *,
    counts_work: bool,
    parallel: bool = False,
) -> Program:
    ledger = Ledger(target, counts_work=counts_work, parallel=parallel)
    symbols = dims.symbols_of(*(size for array in procedure.parameters for size in array.shape))
    inputs = {
        name: ledger.new_port(replace(array, dtype=dtype))
        for (name, dtype), array in zip(input_dtypes.items(), procedure.parameters, strict=True)
    }
    outputs = {
        array: ledger.new_port(
            replace(array, dtype=dtype), is_late=not dims.symbols_of(*array.shape) <= symbols
        )
        for dtype, array in zip(output_dtypes, procedure.results, strict=True)
    }
    early = {array.buffer: port.word for array, port in outputs.items() if not port.is_late}
    ledger.buffer_words.update(early)
    first, *others = plan(procedure, symbols, provided=early, parallel=parallel)

    def prepare(words: k.Pointer) -> None:
        frame = FrameCode(ledger, words)
        unread = set(symbols)
        for (name, port), array in zip(inputs.items(), procedure.parameters, strict=True):
            actual = frame.read_port(port, array, list(unread))
            unread.difference_update(array.shape)
            frame.check_shape(
                actual, array.shape, f"input {name!r}", errors.InvalidArgument, assumed=True
            )
        frame.check(first.checks)
        for array, port in outputs.items():
            if not port.is_late:
                frame.write_port(port, array)

    def execute(words: k.Pointer) -> None:
        frame = FrameCode(ledger, words)
        if target.is_late_zen and _typical_operations(procedure) > _OPERATIONS_WORTH_RELEASING:
            float_mode.release_x87()
        for _ in _each_part_of_the_batch(frame, procedure):
            for segment in (replace(first, checks=[]), *others):
                run_segment(frame, segment)
        for array, port in outputs.items():
            if port.is_late:
                frame.write_port(port, array)

    exports = {
        body.__name__: k.define(body.__name__, target, [WORDS], body) for body in (prepare, execute)
    }
    return Program(
        code=link(
            exports | {str(word): routine for word, routine in ledger.routines.items()}, progress
        ),
        support=support_image(target.baseline, target.is_late_zen),
        data=ledger.join_data(),
        frame_words=ledger.frame_words,
        inputs=inputs,
        outputs=tuple(outputs.values()),
        host_steps=tuple(ledger.host_steps),
        kernel_steps=tuple(ledger.kernel_steps),
        messages=tuple(ledger.messages),
        objects=tuple(objects),
    )


def _typical_operations(procedure: Procedure) -> int:
    steps = (inner for step in procedure.steps for inner in with_nested(step))
    return sum(dims.typical(step.kernel.operations()) for step in steps if isinstance(step, Launch))


def _each_part_of_the_batch(frame: FrameCode, procedure: Procedure) -> Iterator[None]:
    """Emit a loop in which the batch's size, and where its inputs and outputs start, change."""
    batch = procedure.batch
    if batch is None:
        yield
        return
    ports = [p for p in (*procedure.parameters, *procedure.results) if p.shape[:1] == (batch,)]
    left, most = k.Variable(*frame.sizes([batch])), k.Variable(1)
    with k.when(left.value > 1):
        [most.value] = frame.sizes([samples_at_once(procedure.steps, batch)])
    with k.forever() as leave_if:
        frame.set_symbols([(batch, k.smaller(left.value, most.value))], [batch])
        yield
        left.value -= most.value
        leave_if(left.value <= 0)
        for port, size in zip(ports, frame.sizes(port.nbytes for port in ports), strict=True):
            frame.set_address(port.buffer, frame.address(port.buffer) + size)
