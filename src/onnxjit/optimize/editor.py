"""A model while it is being rewritten."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.graph.order import Scheduler, display_name, subgraphs_of
from onnxjit.graph.validate import read_opsets
from onnxjit.ops import registry
from onnxjit.ops.roles import Roles
from onnxjit.ops.values import Value
from onnxjit.optimize.facts import Facts
from onnxjit.optimize.nodes import NodeSite, foldable, graph_of, input_position, is_used, operand
from onnxjit.tensor import Array

_LONGEST_NAME = 120


class Editor:
    """Keeps `facts` true, and removes the nodes that an edit leaves unused.

    Until `close`, each graph output is the result of an Identity of its own, an *exit*, so that
    rewrites see it as one more reader. Nodes are stored in no particular order.
    """

    def __init__(self, model: ir.Model, inputs: Mapping[ir.Value, Value]) -> None:
        self.model = model
        self.opsets = read_opsets(model.opset_imports, registry.NEWEST_OPSETS)
        self.owners: dict[ir.Graph, ir.Node] = {}
        """The node that holds each subgraph."""
        self.foreign: set[ir.Node] = set()
        """The nodes of other providers, which the transpose solver leaves as they are."""
        self._exits: dict[ir.Node, ir.Value] = {}
        self._serials = itertools.count()
        self._open(model.graph)
        self.facts = Facts(model, self.opsets, inputs)

    def nodes(self) -> list[ir.Node]:
        """Those of all graphs but for exits, each after what it reads and what it holds."""
        schedule = Scheduler()

        def walk(graph: ir.Graph) -> Iterator[ir.Node]:
            for node in schedule(graph).nodes:
                for subgraph in subgraphs_of(node):
                    yield from walk(subgraph)
                if not self.is_exit(node):
                    yield node

        return list(walk(self.model.graph))

    def is_exit(self, node: ir.Node) -> bool:
        return node in self._exits and node.outputs[0].is_graph_output()

    def enclosing(self, graph: ir.Graph) -> list[ir.Graph]:
        """From the main graph down to this one."""
        owner = self.owners.get(graph)
        return [graph] if owner is None else [*self.enclosing(graph_of(owner)), graph]

    def import_domain(self, domain: str, version: int) -> None:
        self.opsets[domain] = self.model.opset_imports[domain] = version

    def site(self, node: ir.Node) -> NodeSite | None:
        """None if anything about the node is unknown."""
        inputs = list(map(self.facts.tensor, node.inputs))
        outputs = [x for x in map(self.facts.tensor, node.outputs) if x is not None]
        is_known = len(outputs) == len(node.outputs) > 0
        if not is_known or inputs.count(None) > node.inputs.count(None):
            return None
        return NodeSite(node, self.opsets.get(node.domain, 1), inputs, outputs)

    def roles(self, node: ir.Node) -> Roles | None:
        definition = registry.find(node.domain, node.op_type, self.opsets.get(node.domain, 1))
        if definition is None or definition.roles is None or self.is_exit(node):
            return None
        site = self.site(node)
        try:
            return definition.roles(site) if site and site.outputs[0].rank + site.rank else None
        except T.NotStatic:
            return None

    def constant(self, graph: ir.Graph, array: Array, name: str | None = None) -> ir.Value:
        while not name or name in graph.initializers:
            name = f"{name or 'constant'}_{next(self._serials)}"
        value = ir.Value(name=name, const_value=ir.Tensor(array, name=name))
        graph.register_initializer(value)
        self.facts.learn_constant(value, array, graph)
        return value

    def add(self, graph: ir.Graph, op_type: str, *inputs: ir.Value, **settings: Any) -> ir.Value:
        """A standard operator. Each setting is an attribute or an input, as the opset has it."""
        node = ir.Node(registry.ONNX, op_type, inputs)
        name = f"{inputs[0].name}_{op_type}"[-_LONGEST_NAME:]
        node.outputs[0].name = node.name = f"{name}_{next(self._serials)}"
        return self._insert(graph, node, settings)[0]

    def copy(
        self,
        node: ir.Node,
        inputs: Mapping[int, ir.Value],
        *,
        graph: ir.Graph | None = None,
        domain: str | None = None,
        **settings: Any,
    ) -> list[ir.Value]:
        """The results of a node of the same name, in which these inputs and settings differ."""
        twin = ir.Node(
            node.domain if domain is None else domain,
            node.op_type,
            [inputs.get(n, value) for n, value in enumerate(node.inputs)],
            node.attributes.values(),
            num_outputs=len(node.outputs),
            name=display_name(node),
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props),
        )
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            new.name = old.name and f"{old.name}_{next(self._serials)}"
        return self._insert(graph_of(node) if graph is None else graph, twin, settings)

    def rewire(self, node: ir.Node, position: int, value: ir.Value) -> None:
        old = node.inputs[position]
        node.replace_input_with(position, value)
        self.prune([old])

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        old.replace_all_uses_with(new)
        self.prune([old, new])

    def prune(self, values: Iterable[ir.Value | None]) -> None:
        """Remove whichever of these is unused, and all that only it needed."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None or is_used(value) or value.is_graph_input():
                continue
            node = value.producer()
            if value.is_initializer():
                assert value.graph is not None and value.name is not None
                del value.graph.initializers[value.name]
            elif (
                node is not None and node.graph is not None and not any(map(is_used, node.outputs))
            ):
                pending += _detach(node)
                node.graph.remove(node)

    def inline(self, subgraph: ir.Graph) -> list[ir.Value]:
        """Move a graph without inputs into the one around it, and give its results."""
        outer, results, nodes = graph_of(self.owners[subgraph]), [*subgraph.outputs], [*subgraph]
        subgraph.outputs.clear()
        subgraph.remove(nodes)
        outer.extend(nodes)
        while subgraph.initializers:
            _, value = subgraph.initializers.popitem()
            while value.name in outer.initializers:
                value.name = f"{value.name}_{next(self._serials)}"
            outer.register_initializer(value)
        return results

    def close(self) -> None:
        """Take the exits away, and store the nodes in an order in which they can run."""
        exits = filter(self.is_exit, self._exits)
        # A value that is still its own output has the first claim to its name.
        for node in sorted(exits, key=lambda node: operand(node) is not self._exits[node]):
            _close_exit(node, self._exits[node])
        schedule = Scheduler()
        for graph in self.model.graphs():
            self.prune(graph.initializers.values())
            nodes = schedule(graph).nodes
            if nodes != list(graph):
                graph.extend(nodes)

    def _open(self, graph: ir.Graph) -> None:
        for node in graph:
            for subgraph in subgraphs_of(node):
                self.owners[subgraph] = node
                self._open(subgraph)
        exits = {}
        for value in dict.fromkeys(graph.outputs):
            exits[value] = ir.Value(
                name=value.name, type=value.type, shape=value.shape, doc_string=value.doc_string
            )
            node = ir.Node(registry.ONNX, "Identity", [value], outputs=[exits[value]])
            self._exits[node] = value
            graph.append(node)
        for position, value in enumerate(graph.outputs):
            graph.outputs[position] = exits[value]

    def _insert(
        self, graph: ir.Graph, node: ir.Node, settings: Mapping[str, Any]
    ) -> list[ir.Value]:
        for name, setting in settings.items():
            position = input_position(node, self.opsets.get(node.domain, 1), name)
            if position is None:
                node.attributes[name] = ir.convenience.convert_attribute(name, setting)
                continue
            if not isinstance(setting, ir.Value):
                setting = self.constant(graph, np.array(setting, self._index_type(node, position)))
            node.resize_inputs(max(position + 1, len(node.inputs)))
            node.replace_input_with(position, setting)
        graph.append(node)
        self.facts.learn_node(node)
        results = list(node.outputs)
        if len(results) == 1 and (array := foldable(self.facts.constant(results[0]))) is not None:
            folded = self.constant(graph, array, results[0].name)
            # Its inputs stay, since the caller may have other plans for them.
            _detach(node)
            graph.remove(node)
            return [folded]
        return results

    def _index_type(self, node: ir.Node, position: int) -> T.DType:
        """Slice wants one type for all of its lists."""
        model = 1 if node.op_type == "Slice" else position
        given = self.facts.tensor(node.inputs[model]) if model < len(node.inputs) else None
        return T.I64 if given is None else given.dtype


def _detach(node: ir.Node) -> list[ir.Value | None]:
    """Make a node and its subgraphs read nothing, and give what they read."""
    read = list(node.inputs)
    node.resize_inputs(0)
    for subgraph in subgraphs_of(node):
        subgraph.outputs.clear()
        read += [value for inner in subgraph for value in _detach(inner)]
        subgraph.remove(list(subgraph))
    return read


def _close_exit(node: ir.Node, original: ir.Value) -> None:
    graph, source, [result] = graph_of(node), operand(node), node.outputs
    if source is not original:
        producer = source.producer()
        if producer is None or producer.graph is not graph or source.is_graph_output():
            return
        producer.name = display_name(producer)
        source.name, source.type, source.shape = result.name, result.type, result.shape
        source.doc_string = result.doc_string
    for position, value in enumerate(graph.outputs):
        if value is result:
            graph.outputs[position] = source
    graph.remove(node, safe=True)
