"""Where each node went, under the names that ONNX Runtime has for this."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AssignedNode:
    name: str
    domain: str
    op_type: str
    reason: str = ""


@dataclass(frozen=True)
class AssignedSubgraph:
    ep_name: str
    nodes: tuple[AssignedNode, ...]

    def get_nodes(self) -> list[AssignedNode]:
        return list(self.nodes)
