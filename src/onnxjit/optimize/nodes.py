"""Reading nodes and values."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.graph.standard import find_schema
from onnxjit.ops import registry
from onnxjit.tensor import Array, Tensor


@dataclass(frozen=True)
class NodeSite:
    """See `roles.Site`."""

    node: ir.Node
    opset: int
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]

    @property
    def x(self) -> Tensor:
        """The first input."""
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def rank(self) -> int:
        return self.x.rank

    def input(self, name: str) -> ir.Value | None:
        position = input_position(self.node, self.opset, name)
        is_given = position is not None and position < len(self.inputs)
        return self.node.inputs[position or 0] if is_given else None

    def setting(self, name: str) -> Tensor | None:
        if (attribute := self.node.attributes.get(name)) is not None:
            return T.constant(attribute.value)
        value = self.input(name)
        return None if value is None else self.inputs[self.node.inputs.index(value)]

    def text(self, name: str) -> str | None:
        return self.node.attributes.get_string(name)

    def integers(self, name: str) -> list[int] | None:
        setting = self.setting(name)
        return None if setting is None else list(map(int, T.static_value(setting, name).flat))


def input_position(node: ir.Node, opset: int, name: str) -> int | None:
    schema = find_schema(node.domain, node.op_type, opset)
    names = [] if schema is None else [formal.name for formal in schema.inputs]
    return names.index(name) if name in names else None


def foldable(array: Array | None) -> Array | None:
    """Strings stay where they are: `onnx_ir` holds them as bytes, in a class of their own."""
    return None if array is None or array.dtype == T.OBJECT else array


def graph_of(item: ir.Node | ir.Value) -> ir.Graph:
    assert isinstance(item.graph, ir.Graph)
    return item.graph


def operand(node: ir.Node, position: int = 0) -> ir.Value:
    value = node.inputs[position]
    assert value is not None
    return value


def is_standard(node: ir.Node, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain == registry.ONNX


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The producer, if it is one of these standard operators."""
    node = None if value is None else value.producer()
    return node if node is not None and is_standard(node, *op_types) else None


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value._uses)  # `uses()` would copy them all


def has_one_reader(value: ir.Value) -> bool:
    return len(value._uses) == 1
