"""The order in which rewrites run, for a file and for a session."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.graph.collector import collector_paused
from onnxjit.graph.load import Model
from onnxjit.graph.signature import FIRST_IR_WITH_DEFAULTS
from onnxjit.graph.specialize import traced_inputs
from onnxjit.ops import registry
from onnxjit.ops.channels_last import LAYOUT_SENSITIVE
from onnxjit.optimize import chains, convolutions, enlargements, narrowing, redundancy
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.layout.arrange import arrange, ask_for_channels_last
from onnxjit.optimize.nodes import is_standard, made_by
from onnxjit.optimize.rules import Census, Report, Rule, sweep
from onnxjit.runtime.variant import Variant

TRANSPOSES, CHANNELS_LAST = "TransposeOptimizer", "NhwcTransformer"
"""The names of the two steps that are not rules."""

_FOR_THE_COMPILER = (
    redundancy.skip_round_trip,
    convolutions.fold_padding,
    convolutions.pool_first,
    enlargements.convolve_first,
    narrowing.select_early,
)
"""The compiler does on primitives what the other rules do, and without copying weights."""


def _simplifications() -> list[Rule]:
    return [
        redundancy.drop_unused,
        redundancy.fold_constants,
        redundancy.skip_no_op,
        redundancy.share_equal_values(),
        redundancy.inline_constant_if,
        redundancy.skip_round_trip,
        chains.join_reshapes,
        chains.make_shape_constant,
        chains.join_slices,
        convolutions.fold_batch_norm,
        convolutions.fold_scale,
        convolutions.fold_bias,
        convolutions.fold_padding,
        convolutions.pool_first,
    ]


def names() -> list[str]:
    """All that can be disabled."""
    rules = (*_simplifications(), *_FOR_THE_COMPILER)
    return [*dict.fromkeys(rule.name for rule in rules), TRANSPOSES, CHANNELS_LAST]


def optimize_portably(model: Model, disabled: Collection[str] = ()) -> Report:
    """Rewrite `model` in place, to standard ONNX."""
    report = Report()
    with editing(model, trusts_scalars=True) as editor:
        report.before = _census(editor)
        _simplify(editor, disabled, report)
        sweep(editor, [narrowing.select_early], disabled, report)
        if TRANSPOSES not in disabled:
            report.applied[TRANSPOSES] += arrange(editor)
        _simplify(editor, disabled, report)
        report.after = _census(editor)
    return report


def optimize_for_cpu(model: Model, disabled: Collection[str] = ()) -> Report:
    """Rewrite `model` in place, for the compiler alone."""
    report = Report()
    watched = {"Transpose", *LAYOUT_SENSITIVE}.union(*(r.operators for r in _FOR_THE_COMPILER))
    if not any(node.op_type in watched for node in model.ir.graph.all_nodes()):
        return report
    # A session lets callers feed a vector of one where the model declares a scalar.
    with editing(model, trusts_scalars=False) as editor:
        sweep(editor, _FOR_THE_COMPILER, disabled, report)
        if TRANSPOSES not in disabled:
            if CHANNELS_LAST not in disabled:
                nodes = (n for n in editor.nodes() if is_standard(n, *LAYOUT_SENSITIVE))
                ask_for_channels_last(editor, dict.fromkeys(nodes, registry.CHANNELS_LAST))
            report.applied[TRANSPOSES] += arrange(editor)
    return report


@contextmanager
def editing(model: Model, *, trusts_scalars: bool = True) -> Iterator[Editor]:
    """An editor that knows the tensor inputs whose ranks are declared."""
    graph = model.ir.graph
    if model.ir.ir_version < FIRST_IR_WITH_DEFAULTS:
        model.ir.ir_version = FIRST_IR_WITH_DEFAULTS
        for value in [value for value in graph.inputs if value.is_initializer()]:
            graph.inputs.remove(value)
    tensors = [a for a in model.signature.feedable.values() if a.type.startswith("tensor(")]
    scalars = {a.name: () for a in tensors if a.declared_shape == () and trusts_scalars}
    known = frozenset(a.name for a in tensors if a.declared_shape or a.name in scalars)
    with collector_paused(), T.tracing():
        inputs = traced_inputs(model, Variant(known, speculate=False, shapes=scalars))
        editor = Editor(model.ir, {v: inputs[v.name] for v in graph.inputs if v.name in known})
        yield editor
        editor.close()


def _simplify(editor: Editor, disabled: Collection[str], report: Report) -> None:
    """A second sweep finds what the first made, such as the nodes of an inlined branch."""
    for _ in range(2):
        applied = report.applied.total()
        sweep(editor, _simplifications(), disabled, report)
        if report.applied.total() == applied:
            return


def _census(editor: Editor) -> Census:
    nodes = editor.nodes()
    results: list[ir.Value] = [value for node in nodes for value in node.outputs]
    moved = [editor.facts.tensor(value) for value in results if made_by(value, "Transpose")]
    nbytes = sum(dims.typical(x.size) * x.dtype.itemsize for x in moved if x is not None)
    return Census(len(nodes), len(moved), nbytes)
