"""Which nodes and groups are kept from a provider, although it could run them."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxjit.graph.order import subgraphs_of
from onnxjit.providers.interface import Provider
from onnxjit.providers.settings import Settings
from onnxjit.providers.survey import Survey

_DATA_DEPENDENT = frozenset(["NonMaxSuppression", "NonZero", "RoiAlign"])
"""These count as such whatever the trace says, as in ONNX Runtime."""
_OPERATIONS_PER_BYTE = 8
"""About what a core computes in the time in which it copies one byte."""
_BYTES_PER_CALL = 256 << 10
"""Leaving native code for a provider takes about as long as copying this much."""


class Policy:
    """Each method gives the reason against, or None."""

    def __init__(self, provider: Provider, settings: Settings) -> None:
        def spelled(option: str) -> str:
            prefixed = provider.option_prefix + option
            return prefixed if prefixed in settings else option

        listing = spelled("op_types_to_exclude")
        self._listed = {name.strip() for name in settings.text(listing).split(",")}
        self._avoids_data = provider.avoids_data_dependent_shapes and listing not in settings
        self._least_nodes = settings.integer(spelled("min_subgraph_size"), 1)
        self._least_ratio = settings.integer(
            spelled("min_operations_per_byte"), _OPERATIONS_PER_BYTE
        )

    def against_node(self, node: ir.Node, survey: Survey) -> str | None:
        if node.op_type in self._listed:
            return f"{node.op_type} is in op_types_to_exclude"
        for inner in (inner for body in subgraphs_of(node) for inner in body):
            if inner in survey.operations and (reason := self.against_node(inner, survey)):
                return f"in its body, {reason}"
        if self._avoids_data and (node.op_type in _DATA_DEPENDENT or node in survey.data_dependent):
            return f"the shape of {node.op_type} depends on data"
        return None

    def against_size(self, group: Sequence[ir.Node]) -> str | None:
        if len(group) < self._least_nodes:
            return "its group has fewer nodes than min_subgraph_size"
        return None

    def against_island(self, operations: int, copied_bytes: int) -> str | None:
        """No provider can save more than all the time that the CPU would take."""
        if operations < self._least_ratio * (copied_bytes + _BYTES_PER_CALL):
            return "its group would cost more in copies than it saves"
        return None
