"""Edits that put a value in another layout, and a node in another order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.roles import Order, Roles
from onnxjit.optimize.chains import spell_shape
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.layout.problem import Layout, essence
from onnxjit.optimize.layout.regions import is_dequantizer
from onnxjit.optimize.nodes import NodeSite, graph_of, operand


def turn(
    editor: Editor, node: ir.Node, roles: Roles, order: Order, inputs: Mapping[int, ir.Value]
) -> list[ir.Value]:
    """The results of the node working in `order`, on inputs that are laid out for that."""
    site = editor.site(node)
    assert site is not None
    settings: dict[str, Any] = {
        name: order.index(axes) if isinstance(axes, int) else [order.index(a) for a in axes]
        for name, axes in roles.naming.items()
    }
    settings.update(roles.turned)
    for name in roles.listing:
        if (entries := site.setting(name)) is not None and entries.size != 0:
            settings[name] = _reordered(editor, site, name, entries, order)
    return editor.copy(node, inputs, **settings)


def _reordered(
    editor: Editor, site: NodeSite, name: str, entries: T.Tensor, order: Order
) -> ir.Value | list[Any]:
    """A short list is a shape that broadcasts, so it gains leading ones."""
    rank, length, graph = len(order), dims.typical(entries.size), graph_of(site.node)
    picks = [start + axis for start in range(0, max(length, rank), rank) for axis in order]
    value = site.input(name)
    if value is None:
        return [site.node.attributes[name].value[pick] for pick in picks]
    if length < rank:
        ones = editor.constant(graph, np.ones(rank - length, entries.dtype))
        value = editor.add(graph, "Concat", ones, value, axis=0)
    return editor.add(graph, "Gather", value, indices=picks)


def convert(
    editor: Editor, graph: ir.Graph, value: ir.Value, have: Layout, want: Layout
) -> ir.Value:
    """`value` in another layout. Only a change of essence takes a Transpose."""
    if have == want:
        return value
    if (dequantized := _convert_codes(editor, graph, value, have, want)) is not None:
        return dequantized
    if essence(have) == essence(want):
        return _move_ones(editor, graph, value, have, want)
    axes = iter(essence(want))
    goal = want if len(want) == len(have) else tuple(a if a is None else next(axes) for a in have)
    ones = (position for position, axis in enumerate(have) if axis is None)
    perm = [next(ones) if axis is None else have.index(axis) for axis in goal]
    return convert(editor, graph, editor.add(graph, "Transpose", value, perm=perm), goal, want)


def _convert_codes(
    editor: Editor, graph: ir.Graph, value: ir.Value, have: Layout, want: Layout
) -> ir.Value | None:
    """Convert before dequantizing, which moves fewer bytes and leaves quantized units whole."""
    node = value.producer()
    roles = editor.roles(node) if node is not None and is_dequantizer(node) else None
    if node is None or roles is None or node in editor.foreign:
        return None
    settings = {}
    if isinstance(axis := roles.naming.get("axis"), int):
        if have[axis] is None:
            return None
        settings["axis"] = want.index(have[axis])
    inputs = {n: convert(editor, graph, operand(node, n), have, want) for n in roles.inputs}
    return editor.copy(node, inputs, graph=graph, **settings)[0]  # type: ignore[arg-type]


def _move_ones(
    editor: Editor, graph: ir.Graph, value: ir.Value, have: Layout, want: Layout
) -> ir.Value:
    if (tensor := editor.facts.tensor(value)) is not None:
        shape = [1 if axis is None else tensor.shape[have.index(axis)] for axis in want]
        if (entries := spell_shape(shape, tensor.shape)) is not None:
            return editor.add(graph, "Reshape", value, shape=entries)
    for op_type, layout in (("Squeeze", have), ("Unsqueeze", want)):
        if ones := [position for position, axis in enumerate(layout) if axis is None]:
            value = editor.add(graph, op_type, value, axes=ones)
    return value


def measure(editor: Editor, node: ir.Node, value: ir.Value, have: Layout, want: Layout) -> ir.Value:
    """What a Shape or Size node says of `want`, from a value that is laid out as `have`."""
    if node.op_type == "Size" or have == want:
        return editor.copy(node, {0: value})[0]
    graph = graph_of(node)
    asked = want[node.attributes.get_int("start") : node.attributes.get_int("end")]
    sizes = editor.add(graph, "Shape", value)
    if None in asked and None not in have:
        sizes = editor.add(
            graph, "Concat", sizes, editor.constant(graph, np.ones(1, T.I64)), axis=0
        )
    return editor.add(graph, "Gather", sizes, indices=[(*have, None).index(a) for a in asked])
