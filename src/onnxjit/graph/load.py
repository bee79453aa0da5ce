"""From a file or bytes to a graph whose weights are arrays."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxjit import errors
from onnxjit.graph.signature import read_signature
from onnxjit.graph.weights import WeightReader, densify, refuse_lfs_pointer
from onnxjit.runtime.signature import Signature


@dataclass(frozen=True)
class Model:
    ir: ir.Model
    """Its sparse tensors are dense, and its maps have no declared type."""
    signature: Signature


def load(source: str | os.PathLike[str] | bytes) -> Model:
    return from_proto(read_proto(source), None if isinstance(source, bytes) else Path(source))


def read_proto(source: str | os.PathLike[str] | bytes) -> onnx.ModelProto:
    return _parse(source, "the model") if isinstance(source, bytes) else _read(Path(source))


def from_proto(proto: onnx.ModelProto, path: Path | None) -> Model:
    """This changes `proto`. External data is looked for beside `path`."""
    reader = WeightReader(path)
    graphs = [proto.graph, *_nested_graphs(proto.graph.node, reader)]
    for function in proto.functions:
        graphs += _nested_graphs(function.node, reader)
    for graph in graphs:
        graph.initializer.extend(densify(sparse, reader) for sparse in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
    try:
        signature = read_signature(proto)
        for graph in graphs:
            _forget_map_types([*graph.input, *graph.output, *graph.value_info])
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError) as failure:
        raise errors.InvalidGraph(f"the model is malformed: {_first_cause(failure)}") from failure
    _read_weights(model, reader)
    return Model(model, signature)


def _read(path: Path) -> onnx.ModelProto:
    try:
        return _parse(path.read_bytes(), str(path))
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot read the model {path}: {failure.strerror}") from failure


def _parse(content: bytes, what: str) -> onnx.ModelProto:
    refuse_lfs_pointer(content, what)
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as failure:
        raise errors.InvalidProtobuf(f"{what} is not an ONNX model, or is cut short") from failure
    if not proto.HasField("graph"):
        raise errors.InvalidProtobuf(f"{what} is not an ONNX model: it has no graph")
    if not proto.opset_import:
        raise errors.InvalidGraph(f"{what} names no opset; it may be cut short")
    return proto


def _nested_graphs(
    nodes: Iterable[onnx.NodeProto], reader: WeightReader
) -> Iterator[onnx.GraphProto]:
    """On the way, sparse attributes become dense, since `onnx_ir` cannot hold them."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield attribute.g
                yield from _nested_graphs(attribute.g.node, reader)
            elif attribute.HasField("sparse_tensor"):
                attribute.t.CopyFrom(densify(attribute.sparse_tensor, reader))
                attribute.type = onnx.AttributeProto.TENSOR
                attribute.ClearField("sparse_tensor")


def _forget_map_types(infos: Iterable[onnx.ValueInfoProto]) -> None:
    """`onnx_ir` refuses them. The signature keeps those that matter."""
    for info in infos:
        inner = info.type
        while (wrapper := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            inner = getattr(inner, wrapper).elem_type
        if wrapper == "map_type":
            info.ClearField("type")


def _read_weights(model: ir.Model, reader: WeightReader) -> None:
    """Once nothing refers to the protobuf, its copy of the weights is freed."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    while graphs:
        graph = graphs.pop()
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = reader.read(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.is_ref():
                    continue
                if attribute.type == ir.AttributeType.GRAPH:
                    graphs.append(attribute.value)
                elif attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, reader.read(attribute.value))


def _first_cause(failure: BaseException) -> BaseException:
    return failure if failure.__cause__ is None else _first_cause(failure.__cause__)
