"""The order in which a graph's nodes can run, whatever order they are stored in."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxjit import errors


class Schedule(NamedTuple):
    nodes: list[ir.Node]
    captured: list[ir.Value]
    """What the graph reads but does not define."""


def describe(node: ir.Node) -> str:
    """How messages name a node."""
    return f"{node.op_type} node {display_name(node)!r}"


def display_name(node: ir.Node) -> str | None:
    """Its own name, unless `onnx_ir` made that up."""
    if node.name and not str(node.name).startswith(f"node_{node.op_type}_"):
        return node.name
    return next((output.name for output in node.outputs if output.name), node.name)


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.data.values()
    return [a.value for a in attributes if a.type == ir.AttributeType.GRAPH and not a.is_ref()]


class Scheduler:
    """Schedules each graph once, however often it is traced."""

    def __init__(self) -> None:
        self._known: dict[ir.Graph, Schedule] = {}

    def __call__(self, graph: ir.Graph) -> Schedule:
        if graph not in self._known:
            self._known[graph] = self._schedule(graph)
        return self._known[graph]

    def reads(self, node: ir.Node) -> Iterator[ir.Value]:
        """Its inputs, and the outer values that its subgraphs use."""
        yield from (value for value in node.inputs if value is not None)
        for subgraph in subgraphs_of(node):
            yield from self(subgraph).captured

    def _schedule(self, graph: ir.Graph) -> Schedule:
        ready = {*graph.inputs, *graph.initializers.values()}
        done: dict[ir.Node, None] = {}
        captured: dict[ir.Value, None] = {}
        for root in graph:
            path = {} if root in done else {root: self.reads(root)}
            while path:
                node = next(reversed(path))
                for value in path[node]:
                    if value in ready:
                        continue
                    producer = value.producer()
                    if producer is None or producer.graph is not graph:
                        captured[value] = None
                    elif producer in path:
                        raise errors.InvalidGraph(f"{describe(producer)} depends on its own output")
                    else:
                        path[producer] = self.reads(producer)
                        break
                else:
                    del path[node]
                    done[node] = None
                    ready.update(node.outputs)
        return Schedule(list(done), list(captured))
