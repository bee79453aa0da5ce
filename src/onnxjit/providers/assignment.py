"""Where each node went, under the names that ONNX Runtime has for this."""

from dataclasses import dataclass

import onnx_ir as ir

from onnxjit.environment import CPU_PROVIDER
from onnxjit.graph.order import display_name


@dataclass(frozen=True)
class AssignedNode:
    name: str
    domain: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class AssignedSubgraph:
    ep_name: str
    nodes: tuple[AssignedNode, ...]

    def get_nodes(self) -> list[AssignedNode]:
        return list(self.nodes)


def assigned(node: ir.Node, reason: str) -> AssignedNode:
    return AssignedNode(display_name(node) or "", node.domain, node.op_type, reason)


def all_on_cpu(model: ir.Model) -> list[AssignedSubgraph]:
    nodes = (assigned(node, "the only provider") for node in model.graph.all_nodes())
    return [AssignedSubgraph(CPU_PROVIDER, tuple(nodes))]
