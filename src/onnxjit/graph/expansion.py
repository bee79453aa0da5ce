"""How large a model becomes when its functions are inlined, found without inlining them."""

from typing import NamedTuple

import onnx_ir as ir

from onnxjit import errors, limits
from onnxjit.graph.order import subgraphs_of


class _Extent(NamedTuple):
    nodes: int
    levels: int


def require_bounded(model: ir.Model) -> None:
    """A few functions that each call the next one twice could stand for billions of nodes."""
    known: dict[ir.Graph, _Extent] = {}

    def extent(graph: ir.Graph, around: tuple[ir.Graph, ...]) -> _Extent:
        limits.NESTING.check(len(around))
        if graph not in known:
            path, inner = (*around, graph), []
            for node in graph:
                inner += subgraphs_of(node)
                if (function := model.functions.get(node.op_identifier())) is not None:
                    if function.graph in path:
                        problem = f"the function {function.name} calls itself without end"
                        raise errors.InvalidGraph(problem)
                    inner.append(function.graph)
            parts = [extent(part, path) for part in inner]
            known[graph] = _Extent(
                len(graph) + sum(part.nodes for part in parts),
                max((1 + part.levels for part in parts), default=0),
            )
        return known[graph]

    whole = extent(model.graph, ())
    limits.NESTING.check(whole.levels)
    limits.NODES.check(whole.nodes)
