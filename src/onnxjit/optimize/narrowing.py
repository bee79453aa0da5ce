"""Moving Slice and Gather upstream, so that what they drop is never computed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxjit import dims
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import NodeSite, graph_of, is_standard, made_by, operand
from onnxjit.optimize.rules import Declined, Outcome, rule
from onnxjit.tensor.core import may_hold_sizes

Cut = Callable[[ir.Value, int], ir.Value]
"""Takes the wanted positions along an axis of a value."""


@dataclass
class _Cone:
    """The nodes that work for the selection alone."""

    nodes: dict[ir.Node, dict[int, int]] = field(default_factory=dict)
    """Readers first, each with the axis to cut in each input."""
    wanted: Counter[tuple[ir.Value, int]] = field(default_factory=Counter)
    """How many of a value's readers need only the selection along an axis."""


@rule("SlicePushdown", "Slice", "Gather")
def select_early(editor: Editor, node: ir.Node) -> Outcome:
    site, source = editor.site(node), operand(node) if node.inputs else None
    if site is None or source is None or source.producer() is None:
        return None
    roles = None if may_hold_sizes(site.x.shape, site.x.dtype) else editor.roles(node)
    if roles is None or len(roles.busy) != 1 or site.x.is_fixed:
        return None
    [axis], [result] = roles.busy, site.outputs
    if 2 * dims.typical(result.size) > dims.typical(site.x.size):
        return None
    cone = _grow(editor, source, axis, graph_of(node))
    if all(inner.op_type in ("Transpose", "Identity") for inner in cone.nodes):
        return None if len(source.uses()) == 1 else Declined("its input has other readers")
    narrowed = _rebuild(editor, cone, _cut_like(editor, site))[source, axis]
    if result.rank < site.rank:
        narrowed = editor.add(graph_of(node), "Squeeze", narrowed, axes=[axis])
    return [narrowed]


def _grow(editor: Editor, start: ir.Value, start_axis: int, graph: ir.Graph) -> _Cone:
    cone, pending = _Cone(), [(start, start_axis)]
    while pending:
        value, axis = pending.pop()
        cone.wanted[value, axis] += 1
        node = value.producer()
        if node is None or node.graph is not graph or cone.wanted[value, axis] < len(value.uses()):
            continue
        if (cuts := _cuts_for(editor, node, axis)) is not None:
            cone.nodes[node] = cuts
            pending += [(operand(node, position), inner) for position, inner in cuts.items()]
    return cone


def _cuts_for(editor: Editor, node: ir.Node, axis: int) -> dict[int, int] | None:
    """The axis to cut in each input, if that cuts `axis` of the result and changes no more."""
    site = editor.site(node)
    if site is None or len(node.outputs) > 1 or site.outputs[0].is_fixed or _is_quantized(node):
        return None
    if is_standard(node, "Transpose"):
        return {0: (site.integers("perm") or range(site.rank)[::-1])[axis] % site.rank}
    roles = editor.roles(node)
    if roles is None or (frame_axis := roles.outputs[0].axes[axis]) in roles.busy:
        return None
    cuts = {}
    for position, port in roles.inputs.items():
        x = site.inputs[position]
        if x is not None and frame_axis in port.axes:
            size = x.shape[own := port.axes.index(frame_axis)]
            if size == site.outputs[0].shape[axis]:
                cuts[position] = own
            elif size != 1 or not port.broadcasts:
                return None
    return cuts or None


def _is_quantized(node: ir.Node) -> bool:
    """A cut must not come between the nodes of a DequantizeLinear → op → QuantizeLinear unit."""
    reads_codes = any(made_by(value, "DequantizeLinear") for value in node.inputs)
    return reads_codes or node.op_type == "QuantizeLinear"


def _cut_like(editor: Editor, site: NodeSite) -> Cut:
    """The node's own selection, except that it keeps the axis."""
    node = site.node
    if node.op_type == "Slice":
        return lambda value, axis: editor.copy(node, {0: value}, axes=[axis])[0]
    indices = operand(node, 1)
    if site.outputs[0].rank < site.rank:
        indices = editor.add(graph_of(node), "Unsqueeze", indices, axes=[0])
    return lambda value, axis: editor.copy(node, {0: value, 1: indices}, axis=axis)[0]


def _rebuild(editor: Editor, cone: _Cone, cut: Cut) -> dict[tuple[ir.Value, int], ir.Value]:
    narrowed: dict[tuple[ir.Value, int], ir.Value] = {}
    axis_of = dict(cone.wanted.keys())
    for node, cuts in reversed(cone.nodes.items()):
        keys = {position: (operand(node, position), axis) for position, axis in cuts.items()}
        for key in keys.values():
            if key not in narrowed:
                narrowed[key] = cut(*key)
        [old] = node.outputs
        [narrowed[old, axis_of[old]]] = editor.copy(node, {n: narrowed[k] for n, k in keys.items()})
    return narrowed
