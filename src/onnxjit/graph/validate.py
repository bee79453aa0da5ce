"""Checks that turn a malformed or unsupported model into one clear error."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.graph.order import describe
from onnxjit.graph.standard import find_schema, has_body
from onnxjit.ops import registry
from onnxjit.ops.values import Boxed, TensorList, Value
from onnxjit.tensor.scope import current_scope

_ANY_NUMBER = 2**31 - 1
CONTEXT_KEYWORDS = ("output_count", "opset")


def read_opsets(imports: Mapping[str, int], outer: Mapping[str, int]) -> dict[str, int]:
    """The version of each domain. One that is not imported has the version of `outer`."""
    for domain, version in imports.items():
        if not isinstance(domain, str) or abs(version) > _ANY_NUMBER:  # bytes are no UTF-8
            raise errors.InvalidGraph(f"the model imports a damaged opset: {domain!r} {version}")
    opsets = {domain.removeprefix("ai.onnx") and domain: n for domain, n in imports.items()}
    return {**outer, **opsets}


def require_well_formed(model: ir.Model) -> None:
    """The optimizer sees nodes before they are traced, and relies on the standard's forms."""
    opsets = read_opsets(model.opset_imports, registry.NEWEST_OPSETS)
    with T.tracing() as scope:
        for node in model.graph.all_nodes():
            scope.origin, opset = describe(node), opsets.get(node.domain, 1)
            for name in (name for name, attribute in node.attributes.items() if attribute.is_ref()):
                refuse(f"the attribute {name!r} refers to a function's, but it is in none")
            if contract := _contract_at(node, opset):
                contract.check_form(node, node.attributes)


def _contract_at(node: ir.Node, opset: int) -> Contract | None:
    """A standard operator has a form even where it is used before its opset."""
    newest = registry.NEWEST_OPSETS.get(node.domain, 0)
    if opset > newest:
        return None
    if schema := find_schema(node.domain, node.op_type, opset):
        return standard_contract(schema)
    if (later := find_schema(node.domain, node.op_type, newest)) is None:
        return None
    standard = standard_contract(later)
    if (definition := registry.find(node.domain, node.op_type, opset)) is None:
        return standard
    return replace(inferred_contract(definition), required_inputs=standard.required_inputs)


def require_support(model: ir.Model) -> None:
    opsets = read_opsets(model.opset_imports, registry.NEWEST_OPSETS)
    lacking = sorted(set(_unsupported(model, model.graph, opsets, set())))
    if lacking:
        raise errors.NotImplemented(
            f"the model uses operators that onnxjit does not support: {', '.join(lacking)}."
            " You can define them with onnxjit.custom_operator or onnxjit.host_operator."
        )


def require_known_opsets(model: ir.Model) -> None:
    opsets = read_opsets(model.opset_imports, registry.NEWEST_OPSETS)
    for domain in dict.fromkeys(node.domain for node in model.graph.all_nodes()):
        _require_known(domain, opsets.get(domain, 1))


def _require_known(domain: str, opset: int) -> None:
    if opset > (newest := registry.NEWEST_OPSETS.get(domain, opset)):
        raise errors.Fail(
            f"the model uses opset {opset} of {domain or 'ai.onnx'}, but onnxjit knows only"
            f" opsets up to {newest}: upgrade onnxjit, or export the model for an older opset"
        )


def _unsupported(
    model: ir.Model, graph: ir.Graph, opsets: Mapping[str, int], seen: set[ir.OperatorIdentifier]
) -> Iterator[str]:
    for key in {node.op_identifier() for node in graph.all_nodes()}:
        domain, name, _ = key
        opset = opsets.get(domain, 1)
        _require_known(domain, opset)
        if registry.find(domain, name, opset) or key in seen:
            continue
        if function := model.functions.get(key):
            seen.add(key)
            inner = read_opsets(function.opset_imports, opsets)
            yield from _unsupported(model, function.graph, inner, seen)
        elif not has_body(find_schema(domain, name, opset)):
            yield f"{domain or 'ai.onnx'}.{name} (opset {opset})"


class _Types(NamedTuple):
    """Those that one input may have."""

    names: str
    """All of them, joined."""
    variable: str | None
    """Inputs that share one have the same type."""
    are_sequences: bool


@dataclass(frozen=True)
class Contract:
    """What a node must bring to an operator."""

    least_inputs: int
    most_inputs: int
    required_inputs: Mapping[int, str]
    input_types: Sequence[_Types]
    """Empty if they are unknown. The last stands for all further inputs."""
    attributes: Mapping[str, int | None] | None
    """The type of each, if that is known. None allows any attribute."""
    required_attributes: frozenset[str]
    outputs: range = range(_ANY_NUMBER)
    first_variadic: int = _ANY_NUMBER

    def check(
        self, node: ir.Node, inputs: Sequence[Value], attributes: Mapping[str, ir.Attr]
    ) -> None:
        self.check_form(node, attributes)
        self.check_types(inputs)

    def check_form(self, node: ir.Node, attributes: Mapping[str, ir.Attr]) -> None:
        given = [n for n, value in enumerate(node.inputs) if value is not None]
        count = max(given, default=-1) + 1
        if count < self.least_inputs:
            refuse(f"expected at least {self.least_inputs} inputs, got {count}")
        if count > self.most_inputs:
            refuse(f"expected at most {self.most_inputs} inputs, got {count}")
        if len(node.outputs) not in self.outputs:
            refuse(f"it cannot have {len(node.outputs)} outputs")
        for position in self.required_inputs.keys() - given:
            refuse(f"the input {self.required_inputs[position]!r} cannot be left out")
        for position, value in enumerate(node.inputs):
            if value is None and position >= self.first_variadic:
                refuse(f"input {position} cannot be left out")
        for name in self.required_attributes - attributes.keys():
            refuse(f"the attribute {name!r} is missing")
        if self.attributes is None:
            return
        for name, attribute in attributes.items():
            if name not in self.attributes:
                known = ", ".join(sorted(self.attributes)) or "none"
                refuse(f"unknown attribute {name!r} (at this opset it has {known})")
            if (wanted := self.attributes[name]) not in (None, attribute.type):
                kinds = f"{ir.AttributeType(wanted).name}, but is {attribute.type.name}"
                refuse(f"the attribute {name!r} must be of type {kinds}")

    def check_types(self, inputs: Sequence[Value]) -> None:
        """Any width will do where the standard allows a kind of number, such as floats."""
        dtypes: dict[str, T.DType] = {}
        last = len(self.input_types) - 1
        for position, value in enumerate(inputs if self.input_types else ()):
            names, variable, are_sequences = self.input_types[min(position, last)]
            if are_sequences and (value is None or isinstance(value, T.Tensor)):
                got = "a missing value" if value is None else "a tensor"
                refuse(f"expected a sequence, but got {got}")
            if value is None:
                continue
            needed, what = _type_word(value)
            if needed not in names:
                refuse(f"input {position} cannot be {what}")
            if variable and isinstance(value, T.Tensor):
                first = dtypes.setdefault(variable, value.dtype)
                if first != value.dtype:
                    refuse(f"its inputs must have one type, but are {first} and {value.dtype}")


@functools.cache
def _element_word(dtype: T.DType) -> tuple[str, str]:
    if dtype == T.OBJECT:
        return "string", "a tensor of strings"
    kind = next(word for word in ("bool", "int", "float", "complex") if word in dtype.name)
    return kind, f"a tensor of {dtype}"


def _type_word(value: T.Tensor | TensorList | Boxed) -> tuple[str, str]:
    """A part of the name of its type, and the same in plain words."""
    if isinstance(value, T.Tensor):
        return _element_word(value.dtype)
    kind = "seq" if isinstance(value, TensorList) else value.content.kind
    if kind == "map":
        return "map(", "a map"
    return ("optional(", "an optional") if kind == "tensor" else ("seq(", "a sequence")


def refuse(problem: str) -> NoReturn:
    raise errors.InvalidGraph(f"{current_scope().origin}: {problem}")


@functools.cache
def standard_contract(schema: OpSchema) -> Contract:
    kinds = OpSchema.FormalParameterOption
    options = [formal.option for formal in schema.inputs]
    attributes = {name: int(a.type) for name, a in schema.attributes.items()}  # type: ignore[call-overload]
    sparse, dense = ir.AttributeType.SPARSE_TENSOR, ir.AttributeType.TENSOR
    return Contract(
        max((n + 1 for n in range(schema.min_input) if options[n] != kinds.Optional), default=0),
        schema.max_input,
        {n: formal.name for n, formal in enumerate(schema.inputs) if options[n] == kinds.Single},
        [_types_of(formal, schema) for formal in schema.inputs],
        {name: dense if kind == sparse else kind for name, kind in attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
        range(schema.min_output, schema.max_output + 1),
        options.index(kinds.Variadic) if kinds.Variadic in options else _ANY_NUMBER,
    )


def _types_of(formal: OpSchema.FormalParameter, schema: OpSchema) -> _Types:
    """What the newest version of the operator allows is allowed in the older ones too."""
    newest = onnx.defs.get_schema(schema.name, schema.domain)
    twins = [formal, *(other for other in newest.inputs if other.name == formal.name)]
    names = " ".join(name for twin in twins for name in twin.types)
    is_variable = formal.type_str not in formal.types
    is_shared = is_variable and formal.is_homogeneous and twins[-1].type_str == formal.type_str
    are_sequences = all(name.startswith("seq(") for name in names.split())
    return _Types(names, formal.type_str if is_shared else None, are_sequences)


@functools.cache
def inferred_contract(definition: registry.Definition) -> Contract:
    """For an operator outside the standard, whose function is its only description."""
    kinds = inspect.Parameter
    parameters = [
        p for p in definition.signature.parameters.values() if p.name not in CONTEXT_KEYWORDS
    ]
    present = {p.kind for p in parameters}
    inputs = [p for p in parameters if p.kind < kinds.VAR_POSITIONAL]
    keywords = [
        p for p in parameters if p.kind in (kinds.KEYWORD_ONLY, kinds.POSITIONAL_OR_KEYWORD)
    ]
    return Contract(
        sum(p.default is p.empty for p in inputs),
        _ANY_NUMBER if kinds.VAR_POSITIONAL in present else len(inputs),
        {},
        (),
        None if kinds.VAR_KEYWORD in present else dict.fromkeys(p.name for p in keywords),
        frozenset(p.name for p in keywords if p.default is p.empty and p not in inputs),
    )
