"""Reading layout problems off a graph. A region is all that movers connect with a Transpose."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxjit import dims
from onnxjit.dims import Shape
from onnxjit.ops.roles import Roles
from onnxjit.optimize.chains import RESHAPES
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.layout.problem import COPY, Layout, Mover, Net, Terminal, essence
from onnxjit.optimize.nodes import graph_of, is_standard, operand
from onnxjit.tensor import Tensor

_TYPICAL_TRIPS = 16


@dataclass(eq=False)
class Wiring:
    """A net as the graph has it."""

    root: ir.Value
    tensor: Tensor
    net: Net
    source: Terminal
    views: dict[ir.Value, Layout]
    """The root, and all that Transposes and Reshapes of size-1 axes make of it."""
    readers: dict[tuple[ir.Node, int], Terminal] = field(default_factory=dict)
    measurers: list[ir.Node] = field(default_factory=list)
    """Shape and Size nodes, which can make do with any layout."""
    present_cost: int = 0


@dataclass
class Region:
    wirings: dict[ir.Value, Wiring] = field(default_factory=dict)
    """By root."""
    movers: dict[ir.Node, tuple[Mover, Roles]] = field(default_factory=dict)


def layout_of(shape: Shape) -> Layout:
    return tuple(None if size == 1 else axis for axis, size in enumerate(shape))


def _is_constant(editor: Editor, value: ir.Value | None) -> bool:
    """Whether it can be permuted ahead of time, as quantized weights can."""
    node = None if value is None else value.producer()
    parts = node.inputs if node is not None and is_dequantizer(node) else [value]
    return all(part is None or editor.facts.constant(part) is not None for part in parts)


def is_dequantizer(node: ir.Node) -> bool:
    return node.op_type == "DequantizeLinear"


class Survey:
    """Finds regions one at a time, so that each can be rewritten before the next is read."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor

    def regions(self) -> Iterator[Region]:
        seen: set[ir.Value] = set()
        for node in self._editor.nodes():
            is_seed = node.op_type == "Transpose" and seen.isdisjoint(node.outputs)
            if is_seed and node.graph is not None and self._view_axes(node) is not None:
                region = self._region_of(node.outputs[0])
                seen.update(view for wiring in region.wirings.values() for view in wiring.views)
                yield region

    def _region_of(self, start: ir.Value) -> Region:
        region, pending = Region(), [start]
        seen: set[ir.Value] = set()
        while pending:
            if (value := pending.pop()) not in seen:
                wiring = self._wire(self._root_of(value))
                region.wirings[wiring.root] = wiring
                seen.update(wiring.views)
                if not wiring.net.is_free:
                    pending += self._enlist(wiring, region)
        for wiring in region.wirings.values():
            _attach(wiring, region)
        return region

    def _enlist(self, wiring: Wiring, region: Region) -> Iterator[ir.Value]:
        """Add the movers that touch a net, and give the values that they touch."""
        for node, position in [(wiring.root.producer(), None), *wiring.readers]:
            if node is None or node in region.movers or node in self._editor.foreign:
                continue
            roles = self._editor.roles(node)
            if roles and roles.allows and (position is None or position in roles.inputs):
                region.movers[node] = Mover(roles.rank, roles.allows), roles
                yield from (operand(node, position) for position in roles.inputs)
                yield from node.outputs

    def _root_of(self, value: ir.Value) -> ir.Value:
        while (node := value.producer()) is not None and self._view_axes(node) is not None:
            value = operand(node)
        return value

    def _wire(self, root: ir.Value) -> Wiring:
        tensor = self._editor.facts.tensor(root)
        assert tensor is not None
        net = self._net_for(root, tensor)
        source = Terminal(net, layout_of(tensor.shape))
        wiring, pending = Wiring(root, tensor, net, source, {root: source.layout}), [root]
        while pending:
            value = pending.pop()
            layout = wiring.views[value]
            for node, position in value.uses():
                if position == 0 and (axes := self._view_axes(node)) is not None:
                    shown = tuple(None if axis is None else layout[axis] for axis in axes)
                    wiring.views[node.outputs[0]] = shown
                    pending.append(node.outputs[0])
                    wiring.present_cost += max(net.reshape_cost, 1)
                    wiring.present_cost += COPY * net.nbytes * (node.op_type == "Transpose")
                elif self._only_measures(node):
                    wiring.measurers.append(node)
                else:
                    wiring.readers[node, position] = Terminal(net, layout)
        net.terminals += [source, *wiring.readers.values()]
        return wiring

    def _net_for(self, root: ir.Value, tensor: Tensor) -> Net:
        """What is dequantized is transposed as codes, and Reshapes keep out of quantized units."""
        editor, producer = self._editor, root.producer()
        if _is_constant(editor, root):
            return Net(0, reshape_cost=0)
        is_dequantized = producer is not None and is_dequantizer(producer)
        stored = editor.facts.tensor(producer.inputs[0]) if producer and is_dequantized else None
        itemsize = (tensor if stored is None else stored).dtype.itemsize
        owners = (editor.owners[graph] for graph in editor.enclosing(graph_of(root))[1:])
        trips = _TYPICAL_TRIPS ** sum(owner.op_type != "If" for owner in owners)
        nbytes = max(dims.typical(tensor.size), 1) * itemsize * trips
        return Net(nbytes, reshape_cost=2 if tensor.dtype.kind == "f" else 1)

    def _only_measures(self, node: ir.Node) -> bool:
        is_ours = is_standard(node, "Shape", "Size") and node not in self._editor.foreign
        return is_ours and self._editor.site(node) is not None

    def _view_axes(self, node: ir.Node) -> Layout | None:
        """For a node that only rearranges axes, the input's axis behind each of the output's."""
        if not is_standard(node, "Transpose", "Identity", *RESHAPES):
            return None
        if node in self._editor.foreign or self._editor.is_exit(node):
            return None
        if (site := self._editor.site(node)) is None:
            return None
        if node.op_type == "Transpose":
            return tuple(a % site.rank for a in site.integers("perm") or range(site.rank)[::-1])
        before, after = site.x.shape, site.outputs[0].shape
        if [n for n in before if n != 1] != [n for n in after if n != 1]:
            return None
        kept = iter(essence(layout_of(before)))
        return tuple(None if size == 1 else next(kept) for size in after)


def _attach(wiring: Wiring, region: Region) -> None:
    """Tell each terminal of a mover which axes of the frame it shows."""
    for (node, position), terminal in wiring.readers.items():
        if node in region.movers and (port := region.movers[node][1].inputs.get(position)):
            region.movers[node][0].attach(terminal, port)
    if (producer := wiring.root.producer()) in region.movers:
        mover, roles = region.movers[producer]
        mover.attach(wiring.source, roles.outputs[producer.outputs.index(wiring.root)])
