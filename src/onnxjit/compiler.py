"""From traced tensors to a program."""

from collections.abc import Callable
from dataclasses import replace

from onnxjit.emit.program import emit_program
from onnxjit.fuse.samples import separable_batch
from onnxjit.jit import target as targets
from onnxjit.lower.block import lower_block
from onnxjit.lower.dead_weights import has_dead_weights
from onnxjit.lower.endings import split_endings
from onnxjit.lower.placement import Weights
from onnxjit.lower.rules import apply_rules
from onnxjit.lower.steps import Procedure
from onnxjit.options import Precision
from onnxjit.runtime.program import Program
from onnxjit.tensor import Block
from onnxjit.tensor.core import Parameter
from onnxjit.tensor.widening import widen
from onnxjit.tuning import Tuner


def compile_block(
    block: Block,
    *,
    target: targets.Target | None = None,
    precision: Precision = "f32",
    progress: Callable[[int, int], None] | None = None,
    counts_work: bool = False,
    parallel: bool = False,
    tuner: Tuner | None = None,
) -> Program:
    """Call this inside the `tracing` that made the block. `progress` counts compiled routines."""
    target = target or targets.default()
    block, endings = split_endings(block)
    inputs = {p.op.name: p.dtype for p in block.parameters if isinstance(p.op, Parameter)}
    outputs = [result.dtype for result in block.results]
    weights = Weights()
    procedure = lower_for(block, target, precision=precision, weights=weights, tuner=tuner)
    objects = weights.handles.objects
    program = emit_program(
        procedure,
        inputs,
        outputs,
        objects,
        target,
        progress,
        counts_work=counts_work,
        parallel=parallel,
    )
    return replace(program, endings=endings, flushes_denormals=has_dead_weights(procedure))


def lower_for(
    block: Block,
    target: targets.Target,
    *,
    precision: Precision = "f32",
    weights: Weights | None = None,
    tuner: Tuner | None = None,
) -> Procedure:
    """The steps that compute a block, before their memory is planned or their code is written."""
    block = apply_rules(widen(block, converts_halves=target.widens_halves), target, precision)
    procedure = lower_block(block, weights or Weights(), target, tuner or Tuner())
    return replace(procedure, batch=separable_batch(block))
