"""What the standard says about an operator: its schema and its function body."""

import functools
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from onnxjit.ops.values import Value
from onnxjit.tensor import Tensor


@functools.cache
def find_schema(domain: str, name: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError, TypeError:
        return None


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def function_body(
    schema: OpSchema,
    opset: int,
    node: ir.Node,
    attributes: Mapping[str, ir.Attr],
    inputs: Sequence[Value],
) -> ir.Function | None:
    """The body for this node, or None if the standard gives none for such a node."""
    versions = sorted(schema.all_function_opset_versions)  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= opset), default=versions[0])
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        call = onnx.NodeProto(
            op_type=node.op_type,
            input=["" if value is None else f"in{n}" for n, value in enumerate(inputs)],
            output=[f"out{n}" if value.name else "" for n, value in enumerate(node.outputs)],
            attribute=map(ir.serde.serialize_attribute, attributes.values()),
        )
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, call.SerializeToString(), [_type_of(x).SerializeToString() for x in inputs]
        )
    return _parse_body(body, schema) if body else None


@functools.lru_cache(maxsize=256)
def _parse_body(body: bytes, schema: OpSchema) -> ir.Function:
    proto = onnx.FunctionProto.FromString(body)
    proto.ClearField("attribute")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            proto.attribute_proto.append(attribute.default_value)
            proto.attribute_proto[-1].name = name
    # A body leaves out the optional outputs that the node does not ask for.
    computed = {name for node in proto.node for name in node.output}
    for name in proto.output:
        if name not in computed:
            proto.node.add(op_type="Identity", input=proto.input[:1], output=[name])
    return ir.serde.deserialize_function(proto)


def _type_of(value: Value) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(
        onnx.helper.np_dtype_to_tensor_dtype(value.dtype), shape
    )
