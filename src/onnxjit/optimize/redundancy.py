"""Rules that remove work whose result is known, or is there already."""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import (
    NodeSite,
    foldable,
    graph_of,
    is_standard,
    is_used,
    made_by,
    operand,
)
from onnxjit.optimize.rules import Declined, Outcome, Rule, rule
from onnxjit.tensor import Tensor

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0}
_ORDERED = ("Sub", "Div", "Pow")
_SAFE_SCALES = (1e-30, 1e30)
"""Between these, a 16-bit code times the scale is a normal float32."""


@rule("DeadCodeElimination")
def drop_unused(editor: Editor, node: ir.Node) -> Outcome:
    return None if any(map(is_used, node.outputs)) else ()


@rule("ConstantFolding")
def fold_constants(editor: Editor, node: ir.Node) -> Outcome:
    """The trace has folded shape arithmetic too, and nothing that would grow."""
    used = list(filter(is_used, node.outputs))
    arrays = {v: a for v in used if (a := foldable(editor.facts.constant(v))) is not None}
    if not used or len(arrays) < len(used):
        tensor = editor.facts.tensor(used[0]) if used else None
        is_fixed = tensor is not None and tensor.is_fixed and tensor.dtype != T.OBJECT
        return Declined("the constant would be larger than its sources") if is_fixed else None
    constants = {v: editor.constant(graph_of(node), a, v.name) for v, a in arrays.items()}
    return list(map(constants.get, node.outputs))


@rule("NoopElimination")
def skip_no_op(editor: Editor, node: ir.Node) -> Outcome:
    if is_standard(node, "Identity"):
        return node.inputs
    result = editor.facts.tensor(node.outputs[0])
    if result is None or any(map(is_used, node.outputs[1:])):
        return None
    for position, value in enumerate(node.inputs):
        x = editor.facts.tensor(value)
        if x is result or (x is not None and _is_neutral(editor, node, 1 - position, x, result)):
            return [value]
    return None


def _is_neutral(editor: Editor, node: ir.Node, position: int, x: Tensor, result: Tensor) -> bool:
    """Whether the input at `position` leaves the other one, `x`, as it is."""
    if not is_standard(node, *_NEUTRAL) or x.shape != result.shape:
        return False
    other = editor.facts.constant(node.inputs[position])
    if other is None or (position == 0 and node.op_type in _ORDERED):
        return False
    return bool(np.all(other == _NEUTRAL[node.op_type]))


def share_equal_values() -> Rule:
    """The rule remembers what it has seen, so it serves one sweep."""
    seen: defaultdict[Tensor, dict[ir.Graph, ir.Value]] = defaultdict(dict)

    def earlier(editor: Editor, value: ir.Value | None) -> ir.Value | None:
        tensor = editor.facts.tensor(value)
        if value is None or tensor is None or not is_used(value):
            return None
        twins = seen[tensor]
        for graph in editor.enclosing(graph_of(value)):
            twin = twins.get(graph)
            if twin is not None and twin.graph is graph and is_used(twin):
                return None if twin is value else twin
        twins[graph_of(value)] = value
        return None

    @rule("CommonSubexpressionElimination")
    def share(editor: Editor, node: ir.Node) -> Outcome:
        for position, value in enumerate(node.inputs):
            is_source = value is not None and value.producer() is None
            if is_source and (twin := earlier(editor, value)) is not None:
                editor.rewire(node, position, twin)
        twins = [earlier(editor, value) for value in node.outputs]
        twins = [None if twin in node.outputs else twin for twin in twins]
        return twins if any(twin is not None for twin in twins) else None

    return share


@rule("IfInlining", "If")
def inline_constant_if(editor: Editor, node: ir.Node) -> Outcome:
    condition = editor.facts.constant(node.inputs[0])
    if condition is None or condition.size != 1:
        return None
    branch = node.attributes.get_graph("then_branch" if condition.item() else "else_branch")
    if branch is None or branch.inputs or len(branch.outputs) != len(node.outputs):
        return Declined("the branch does not fit the node")
    return editor.inline(branch)


@rule("QDQPairElimination", "QuantizeLinear")
def skip_round_trip(editor: Editor, node: ir.Node) -> Outcome:
    """Quantizing what was just dequantized gives the same codes back."""
    source = made_by(node.inputs[0], "DequantizeLinear")
    if source is None or not (before := editor.site(source)) or not (after := editor.site(node)):
        return None
    codes = before.x
    if codes.dtype != after.outputs[0].dtype or codes.dtype not in (T.I8, T.U8, T.I16, T.U16):
        return Declined("the codes change their type, or are too wide or narrow to trust")
    scale = editor.facts.constant(node.inputs[1])
    is_single = scale is not None and scale.size == 1
    alike = all(
        map(_same_constant, [*before.inputs, None][1:3], [*after.inputs, None][1:3], strict=True)
    )
    if not alike or not (is_single or _axis_of(before) == _axis_of(after)):
        return Declined("the scales or the zero points differ")
    least, most = _SAFE_SCALES
    is_moderate = scale is not None and np.all((least < scale) & (scale < most))
    is_exact = scale is not None and scale.dtype == after.x.dtype == T.F32
    if not (is_moderate and is_exact) or "precision" in node.attributes:
        return Declined("the floats between them cannot hold every code")
    return [operand(source)]


def _same_constant(left: Tensor | None, right: Tensor | None) -> bool:
    if left is None or right is None:
        return left is right
    first, second = T.array_of(left), T.array_of(right)
    return first is not None and second is not None and np.array_equal(first, second)


def _axis_of(site: NodeSite) -> tuple[int, int]:
    """The axis of a scale, and the size of its blocks."""
    [axis], [block] = site.integers("axis") or [1], site.integers("block_size") or [0]
    return axis % max(site.rank, 1), block
