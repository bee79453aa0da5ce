"""What is proven about each value: the tensor that a trace without speculation gives for it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx_ir as ir

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.dims import Symbol
from onnxjit.graph.order import Scheduler, subgraphs_of
from onnxjit.graph.trace import Tracer
from onnxjit.graph.weights import to_array
from onnxjit.ops.values import Value, outlines
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.measure import Measure
from onnxjit.tensor.scope import Scope, current_scope, entered, fresh_symbol, nested_scope

_RANDOM = frozenset([
    "Bernoulli", "Dropout", "Multinomial",
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
])  # fmt: skip


class Facts:
    """Equal computations give one tensor, so two values with the same tensor are equal.

    What cannot be traced is unknown, and so is all that follows from it.
    """

    def __init__(
        self, model: ir.Model, opsets: Mapping[str, int], inputs: Mapping[ir.Value, Value]
    ) -> None:
        """Traces in the current scope. Only the graph inputs in `inputs` are known."""
        self._functions, self._opsets = model.functions, opsets
        self._tracer = Tracer(model)
        self._values: dict[ir.Value, Value] = dict(inputs)
        self._scopes: dict[ir.Graph, Scope] = {}
        self._dequantized: dict[Tensor, Tensor] = {}
        self._trace_graph(model.graph, Scheduler())

    def tensor(self, value: ir.Value | None) -> Tensor | None:
        known = None if value is None else self._values.get(value)
        return known if isinstance(known, Tensor) else None

    def constant(self, value: ir.Value | None) -> Array | None:
        tensor = self.tensor(value)
        return None if tensor is None else T.array_of(tensor)

    def definers(self) -> dict[Symbol, Tensor]:
        """For each size that is data, the tensor that reads it."""
        tensors = (tensor for scope in self._scopes.values() for tensor in scope.definers)
        return {symbol: tensor for tensor in tensors for symbol in tensor.op.defines}

    def is_measured(self, tensor: Tensor) -> bool:
        """Whether some node takes its elements for sizes, although they are data."""
        return any((Measure, tensor) in scope.interned for scope in self._scopes.values())

    def learn_constant(self, value: ir.Value, array: Array, graph: ir.Graph) -> None:
        with entered(self._scopes[graph]):
            self._values[value] = T.constant(array)

    def learn_twin(self, value: ir.Value, original: ir.Value) -> None:
        self._values[value] = self._values[original]

    def learn_node(self, node: ir.Node) -> None:
        """Trace a node whose inputs have been traced."""
        assert node.graph is not None
        with entered(self._scopes[node.graph]), suppress(errors.Error, T.NotStatic):
            self._tracer.trace_node(node, self._values, self._opsets)
            if node.op_type == "DequantizeLinear":
                [result] = node.outputs
                if (tensor := self.tensor(result)) is not None:
                    self._values[result] = self._dequantized.setdefault(tensor, _opaque(tensor))
            elif self.may_be_random(node):
                for result in node.outputs:
                    self._conceal(result, node)

    def _trace_graph(self, graph: ir.Graph, schedule: Scheduler) -> None:
        self._scopes[graph] = current_scope()
        for value in graph.initializers.values():
            if not value.is_graph_input() and value.const_value is not None:
                self._values[value] = T.constant(to_array(value.const_value))
        for node in schedule(graph).nodes:
            inner = subgraphs_of(node)
            # Operators may trace their bodies many times, on stand-ins for the outer values.
            # Those traces only tell the types of the inputs, for one trace that fits all of them.
            calls = self._tracer.subgraph_calls = defaultdict(list)
            self.learn_node(node)
            is_traced = bool(inner) and all(result in self._values for result in node.outputs)
            for subgraph in inner:
                with nested_scope():
                    if is_traced:
                        self._admit(subgraph, calls[subgraph])
                    self._trace_graph(subgraph, schedule)

    def _admit(self, graph: ir.Graph, calls: Sequence[Sequence[Value]]) -> None:
        formal = (value for value in graph.inputs if not value.is_initializer())
        for value, actual in zip(formal, zip(*calls, strict=True), strict=False):
            tensors = [x for x in actual if isinstance(x, Tensor)]
            shapes = outlines(x.shape for x in tensors)
            if len(tensors) == len(actual) and len(shapes) == len({x.dtype for x in tensors}) == 1:
                [outline] = shapes
                shape = [fresh_symbol() if size is None else size for size in outline]
                self._values[value] = T.parameter("", shape, tensors[0].dtype)

    def may_be_random(self, node: ir.Node) -> bool:
        """With a seed, the trace of a random operator can look like any constant."""
        if node.op_type in _RANDOM or node.op_identifier() in self._functions:
            return True
        return any(self.may_be_random(inner) for graph in subgraphs_of(node) for inner in graph)

    def _conceal(self, result: ir.Value, node: ir.Node) -> None:
        tensor = self.tensor(result)
        if tensor is None:
            self._values.pop(result, None)
        elif not any(tensor is self.tensor(value) for value in node.inputs):
            self._values[result] = _opaque(tensor)


def _opaque(tensor: Tensor) -> Tensor:
    """A tensor of the same type that equals no other, and through which nothing folds."""
    return T.parameter("", tensor.shape, tensor.dtype)
