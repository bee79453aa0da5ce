"""Running a graph's operators on lazy tensors."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from onnxjit import errors, limits
from onnxjit import tensor as T
from onnxjit.graph import standard, validate
from onnxjit.graph.order import Scheduler, describe
from onnxjit.graph.validate import refuse
from onnxjit.graph.weights import to_array
from onnxjit.ops import registry
from onnxjit.ops.values import Subgraph, Value
from onnxjit.tensor.scope import current_scope

_LAST = max(registry.NEWEST_OPSETS.values())
_IDENTITY = (registry.ONNX, "Identity", "")


@dataclass(frozen=True)
class _Frame:
    """The model, or the function, whose nodes are being traced."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    caller: str = ""
    is_standard: bool = False
    """Users never wrote the nodes of a standard function, so messages name only its caller."""
    retraced_bodies: int = 0
    """How many of the subgraphs around it are being traced anew. Each doubles the work."""

    def origin(self, node: ir.Node) -> str:
        if self.is_standard:
            return self.caller
        return f"{describe(node)} in {self.caller}" if self.caller else describe(node)

    def attributes_of(self, node: ir.Node) -> dict[str, ir.Attr]:
        """With references to the function's own attributes resolved."""
        resolved = {}
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                resolved[name] = attribute
            elif (given := self.attributes.get(attribute.ref_attr_name)) is not None:
                resolved[name] = ir.Attr(name, given.type, given.value)
        return resolved


class Tracer:
    """Traces one model, any number of times."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._schedule = Scheduler()
        self.subgraph_calls: defaultdict[ir.Graph, list[Sequence[Value]]] = defaultdict(list)
        """The inputs on which each subgraph has been traced."""

    def trace(self, inputs: Mapping[ir.Value, Value]) -> dict[ir.Value, Value]:
        """Every value of the main graph, traced in the current scope."""
        values = dict(inputs)
        opsets = validate.read_opsets(self._model.opset_imports, registry.NEWEST_OPSETS)
        self._graph(self._model.graph, values, _Frame(opsets))
        return values

    def trace_node(
        self, node: ir.Node, values: dict[ir.Value, Value], opsets: Mapping[str, int]
    ) -> None:
        """Add the results of one node to `values`."""
        self._guarded(node, values, _Frame(opsets))

    def _graph(self, graph: ir.Graph, values: dict[ir.Value, Value], frame: _Frame) -> list[Value]:
        scope = current_scope()
        outer_origin = scope.origin
        for value in graph.initializers.values():
            if value not in values and value.const_value is not None:
                values[value] = T.constant(to_array(value.const_value))
        for node in self._schedule(graph).nodes:
            self._guarded(node, values, frame)
        scope.origin = outer_origin or "the model"
        outputs = [_look_up(output, values) for output in graph.outputs]
        scope.origin = outer_origin
        return outputs

    def _guarded(self, node: ir.Node, values: dict[ir.Value, Value], frame: _Frame) -> None:
        current_scope().origin = frame.origin(node)
        try:
            self._node(node, values, frame)
        except errors.Error, T.NotStatic:
            raise
        except Exception as failure:
            problem = f"its inputs or attributes are invalid ({failure!r})"
            raise errors.InvalidGraph(f"{frame.origin(node)}: {problem}") from failure

    def _node(self, node: ir.Node, values: dict[ir.Value, Value], frame: _Frame) -> None:
        given = list(node.inputs)
        while given and given[-1] is None:
            given.pop()
        inputs = [None if value is None else _look_up(value, values) for value in given]
        attributes = frame.attributes_of(node)
        opset = frame.opsets.get(node.domain, 1)
        schema = standard.find_schema(node.domain, node.op_type, opset)
        if schema is not None and not frame.is_standard:
            validate.standard_contract(schema).check(node, inputs, attributes)
        elif schema is None and (later := standard.find_schema(node.domain, node.op_type, _LAST)):
            validate.standard_contract(later).check_types(inputs)  # it is used before its opset

        if definition := registry.find(node.domain, node.op_type, opset):
            if schema is None:
                validate.inferred_contract(definition).check(node, inputs, attributes)
            keywords = {k: self._attribute(a, values, frame) for k, a in attributes.items()}
            keywords.update(definition.context(output_count=len(node.outputs), opset=opset))
            returned = definition.function(*inputs, **keywords)
            results = returned if isinstance(returned, list | tuple) else [returned]
        elif function := self._model.functions.get(node.op_identifier()):
            results = self._call(function, inputs, attributes, frame, is_standard=False)
        elif (
            schema is not None
            and standard.has_body(schema)
            and (function := standard.function_body(schema, opset, node, attributes, inputs))
        ):
            results = self._call(function, inputs, attributes, frame, is_standard=True)
        else:
            problem = f"onnxjit does not support {node.op_type} (opset {opset}) as it is used here"
            raise errors.NotImplemented(f"{frame.origin(node)}: {problem}")
        values.update(zip(node.outputs, results, strict=False))

    def _call(
        self,
        function: ir.Function,
        inputs: Sequence[Value],
        attributes: Mapping[str, ir.Attr],
        frame: _Frame,
        *,
        is_standard: bool,
    ) -> list[Value]:
        if len(inputs) > len(function.inputs):
            refuse(f"expected at most {len(function.inputs)} inputs, got {len(inputs)}")
        defaults = {name: a for name, a in function.attributes.items() if a.value is not None}
        inner = replace(
            frame,
            opsets=validate.read_opsets(function.opset_imports, frame.opsets),
            attributes={**defaults, **attributes},
            caller=current_scope().origin,
            is_standard=is_standard,
        )
        values: dict[ir.Value, Value] = dict.fromkeys(function.inputs)
        values.update(zip(function.inputs, inputs, strict=False))
        return self._graph(function.graph, values, inner)

    def _attribute(self, attribute: ir.Attr, values: dict[ir.Value, Value], frame: _Frame) -> Any:
        match attribute.type:
            case ir.AttributeType.TENSOR:
                return to_array(attribute.value)
            case ir.AttributeType.TENSORS:
                return [to_array(tensor) for tensor in attribute.value]
            case ir.AttributeType.GRAPH:
                return self._subgraph(attribute.value, values, frame)
        return attribute.value

    def _subgraph(self, graph: ir.Graph, values: dict[ir.Value, Value], frame: _Frame) -> Subgraph:
        outer = self._schedule(graph).captured
        formal = [value for value in graph.inputs if not value.is_initializer()]
        earlier_traces = itertools.count()

        def trace(inputs: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
            if len(inputs) != len(formal):
                refuse(f"its subgraph must take {len(inputs)} inputs, but takes {len(formal)}")
            self.subgraph_calls[graph].append(inputs)
            known = dict(zip((*formal, *outer), (*inputs, *captured), strict=True))
            retraced = frame.retraced_bodies + bool(next(earlier_traces))
            T.require_within(limits.RESHAPING_LOOPS, retraced)
            return self._graph(graph, known, replace(frame, retraced_bodies=retraced))

        captured = tuple(_look_up(value, values) for value in outer)
        ranks = tuple(len(value.shape or ()) for value in formal)
        sources = map(_before_identities, graph.outputs)
        passed_on = tuple(formal.index(value) if value in formal else None for value in sources)
        return Subgraph(trace, captured, ranks, passed_on)


def _before_identities(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_identifier() == _IDENTITY:
        value = node.inputs[0]
    return value


def _look_up(value: ir.Value, values: Mapping[ir.Value, Value]) -> Value:
    if value not in values:
        if (producer := value.producer()) is not None:
            refuse(f"it needs {value.name!r}, an output that {describe(producer)} does not have")
        refuse(f"it needs {value.name!r}, which is no input, no initializer and no node's output")
    return values[value]
