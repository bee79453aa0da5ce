"""Copying some nodes of a graph into a model of their own."""

import itertools
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxjit.graph.order import Scheduler, display_name, subgraphs_of
from onnxjit.graph.weights import to_array
from onnxjit.optimize.editor import Editor
from onnxjit.providers.interface import Node, Port, Subgraph
from onnxjit.providers.survey import Survey, is_fixed
from onnxjit.tensor import Array

_PLAIN_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)


class Cut:
    """The values that enter and leave some nodes of one graph. Constants do not count."""

    def __init__(self, editor: Editor, nodes: Sequence[ir.Node]) -> None:
        self.nodes = nodes
        inside = {n for node in nodes for n in with_bodies(node)}
        schedule = Scheduler()
        reads = (value for node in nodes for value in schedule.reads(node))
        outer = {v: editor.facts.constant(v) for v in reads if v.producer() not in inside}
        self.constants = {value: array for value, array in outer.items() if array is not None}
        self.inputs = [value for value in outer if value not in self.constants]
        results = (value for node in nodes for value in node.outputs)
        self.outputs = [value for value in results if not inside.issuperset(value.consumers())]


class Extract:
    def __init__(self, editor: Editor, cut: Cut) -> None:
        self._facts, self._schedule = editor.facts, Scheduler()
        self._copies: dict[ir.Value, ir.Value] = {}
        self._value_names, self._node_names = _Names(), _Names()
        inputs = list(map(self._value, cut.inputs))
        weights = list(itertools.starmap(self._weight, cut.constants.items()))
        nodes = list(map(self._node, cut.nodes))
        outputs = [self._copies[value] for value in cut.outputs]
        for value in (*cut.inputs, *cut.outputs):
            self._declare(value)
        graph = ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=weights,
            opset_imports=_imports(editor, nodes),
            name="partition",
        )
        self.model = ir.Model(graph, ir_version=editor.model.ir_version)
        self._cut = cut

    def subgraph(self, survey: Survey) -> Subgraph:
        cut = self._cut
        nodes = (
            Node(
                str(copy.name),
                node.domain,
                node.op_type,
                tuple(None if value is None else self._port(value) for value in node.inputs),
                tuple(map(self._port, node.outputs)),
                {n: a.value for n, a in node.attributes.items() if a.type in _PLAIN_ATTRIBUTES},
                survey.primitives(node),
            )
            for node, copy in zip(cut.nodes, self.model.graph, strict=True)
        )
        inputs, outputs = (tuple(map(self._port, side)) for side in (cut.inputs, cut.outputs))
        return Subgraph(self._serialize, tuple(nodes), inputs, outputs)

    def _serialize(self) -> bytes:
        return bytes(ir.serde.serialize_model(self.model).SerializeToString(deterministic=True))

    def _port(self, value: ir.Value) -> Port:
        tensor = self._facts.tensor(value)
        assert tensor is not None
        shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
        return Port(self._copies[value].name or "", tensor.dtype, shape, is_fixed(tensor))

    def _declare(self, value: ir.Value) -> None:
        """With proven sizes only: those that a model declares are often wrong."""
        port, copy = self._port(value), self._copies[value]
        copy.dtype, copy.shape = ir.DataType.from_numpy(port.dtype), ir.Shape(port.shape)

    def _value(self, value: ir.Value) -> ir.Value:
        copy = self._copies[value] = ir.Value(name=value.name and self._value_names(value.name))
        return copy

    def _weight(self, value: ir.Value, array: Array) -> ir.Value:
        copy = self._value(value)
        copy.const_value = ir.Tensor(array, name=copy.name)
        return copy

    def _node(self, node: ir.Node) -> ir.Node:
        attributes = [
            ir.AttrGraph(name, self._body(a.value)) if a.type == ir.AttributeType.GRAPH else a
            for name, a in node.attributes.items()
        ]
        return ir.Node(
            node.domain,
            node.op_type,
            [None if value is None else self._copies[value] for value in node.inputs],
            attributes,
            outputs=list(map(self._value, node.outputs)),
            name=self._node_names(display_name(node) or node.op_type),
        )

    def _body(self, graph: ir.Graph) -> ir.Graph:
        inputs = [self._value(value) for value in graph.inputs if not value.is_initializer()]
        weights = [
            self._weight(value, to_array(value.const_value))
            for value in graph.initializers.values()
            if value.const_value is not None
        ]
        nodes = list(map(self._node, self._schedule(graph).nodes))
        for value in (*graph.inputs, *graph.outputs):
            if self._facts.tensor(value) is None:
                self._copies[value].type = value.type
            else:
                self._declare(value)
        outputs = [self._copies[value] for value in graph.outputs]
        return ir.Graph(inputs, outputs, nodes=nodes, initializers=weights, name="body")


def with_bodies(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    for body in subgraphs_of(node):
        yield from body.all_nodes()


def _imports(editor: Editor, nodes: Sequence[ir.Node]) -> dict[str, int]:
    domains = {"", *(inner.domain for node in nodes for inner in with_bodies(node))}
    return {domain: editor.opsets.get(domain, 1) for domain in sorted(domains)}


class _Names:
    """Bodies and rewrites may repeat a name."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, name: str) -> str:
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name
