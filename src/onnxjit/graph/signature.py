"""Reading a model's signature from its protobuf."""

import onnx

from onnxjit import errors, limits
from onnxjit.runtime.signature import DeclaredShape, ModelMetadata, NodeArg, Signature
from onnxjit.tensor import DType

FIRST_IR_WITH_DEFAULTS = 4
"""Before this version every initializer had to be listed as an input too."""


def read_signature(model: onnx.ModelProto) -> Signature:
    graph = model.graph
    initialized = {tensor.name for tensor in graph.initializer}
    inputs = [_describe(info) for info in graph.input]
    for arg in inputs:
        limits.RANK.check(len(arg.declared_shape or ()), f"the input {arg.name!r}")
        if not arg.dtype_name and arg.name not in initialized:
            raise errors.InvalidGraph(f"the input {arg.name!r} has no type that can be fed")
    overridable = [arg for arg in inputs if arg.name in initialized and arg.dtype_name]
    return Signature(
        inputs=tuple(arg for arg in inputs if arg.name not in initialized),
        outputs=tuple(map(_describe, graph.output)),
        overridable=tuple(overridable if model.ir_version >= FIRST_IR_WITH_DEFAULTS else ()),
        metadata=ModelMetadata(
            producer_name=model.producer_name,
            graph_name=graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=graph.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        ),
    )


def spell_tensor(dtype: DType) -> str:
    return f"tensor({_spell(onnx.helper.np_dtype_to_tensor_dtype(dtype))})"


def _describe(info: onnx.ValueInfoProto) -> NodeArg:
    return NodeArg(info.name, *_read_type(info.type))


def _read_type(type_: onnx.TypeProto) -> tuple[str, str, DeclaredShape | None]:
    match type_.WhichOneof("value"):
        case "tensor_type" if type_.tensor_type.elem_type in onnx.helper.get_all_tensor_dtypes():
            tensor = type_.tensor_type
            shape = tuple(map(_read_size, tensor.shape.dim)) if tensor.HasField("shape") else None
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            return spell_tensor(dtype), dtype.name, shape
        case "sequence_type":
            prefix, inner = "seq(", type_.sequence_type.elem_type
        case "optional_type":
            prefix, inner = "optional(", type_.optional_type.elem_type
        case "map_type":
            prefix, inner = f"map({_spell(type_.map_type.key_type)},", type_.map_type.value_type
        case _:
            return "", "", None
    spelling, dtype_name, shape = _read_type(inner)
    return f"{prefix}{spelling})", dtype_name, shape


def _read_size(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value") and size.dim_value >= 0:
        return size.dim_value
    return size.dim_param or None


def _spell(element_type: int) -> str:
    return str(onnx.TensorProto.DataType.Name(element_type)).lower()
