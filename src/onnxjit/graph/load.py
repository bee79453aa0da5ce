"""From a file or bytes to a graph whose weights are arrays."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxjit import errors
from onnxjit.graph import wire
from onnxjit.graph.collector import collector_paused
from onnxjit.graph.expansion import require_bounded
from onnxjit.graph.ort_format import is_ort_format, read_ort
from onnxjit.graph.signature import read_signature
from onnxjit.graph.validate import require_well_formed
from onnxjit.graph.weights import WeightReader, densify, refuse_lfs_pointer
from onnxjit.runtime.signature import Signature
from onnxjit.tensor import Array

type _Parsed = tuple[onnx.ModelProto, dict[str, Array]]
type _Parser = Callable[[BinaryIO, int], _Parsed]


@dataclass(frozen=True)
class Model:
    ir: ir.Model
    """Its sparse tensors are dense, and its maps have no declared type."""
    signature: Signature
    external_data: frozenset[str] = frozenset()
    """The locations of the files from which weights are mapped."""


@collector_paused()
def load(source: str | os.PathLike[str] | bytes, path: Path | None = None) -> Model:
    """From an ONNX or an ORT file. `path` says where bytes came from, for their external data."""
    proto, embedded = _read(source, wire.parse)
    return from_proto(proto, path if isinstance(source, bytes) else Path(source), embedded)


def read_proto(source: str | os.PathLike[str] | bytes) -> onnx.ModelProto:
    return _read(source, lambda file, _: (onnx.ModelProto.FromString(file.read()), {}))[0]


@collector_paused()
def from_proto(
    proto: onnx.ModelProto, path: Path | None, embedded: Mapping[str, Array] | None = None
) -> Model:
    """This changes `proto`. External data is looked for beside `path`."""
    reader = WeightReader(path, embedded or {})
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
        raise errors.InvalidGraph(f"the model is malformed: {first_cause(failure)}") from failure
    require_bounded(model)
    require_well_formed(model)
    _read_weights(model, reader)
    return Model(model, signature, frozenset(reader.locations))


def _read(source: str | os.PathLike[str] | bytes, parser: _Parser) -> _Parsed:
    if isinstance(source, bytes):
        return _parse(io.BytesIO(source), parser, "the model")
    try:
        with open(source, "rb") as file:
            return _parse(file if file.seekable() else io.BytesIO(file.read()), parser, str(source))
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot read the model {source}: {failure.strerror}") from failure


def _parse(file: BinaryIO, parser: _Parser, what: str) -> _Parsed:
    start, length = file.read(64), file.seek(0, io.SEEK_END)
    file.seek(0)
    refuse_lfs_pointer(start, what)
    try:
        if is_ort_format(start):
            proto, embedded = read_ort(file.read(), what), dict[str, Array]()
        else:
            proto, embedded = parser(file, length)
    except DecodeError as failure:
        is_deep = "MaxDepth" in str(failure)
        problem = (
            "nests too deeply for protobuf" if is_deep else "is not an ONNX model, or is cut short"
        )
        raise errors.InvalidProtobuf(f"{what} {problem}") from failure
    if not proto.HasField("graph"):
        raise errors.InvalidProtobuf(f"{what} is not an ONNX model: it has no graph")
    if not proto.opset_import:
        raise errors.InvalidGraph(f"{what} names no opset; it may be cut short")
    return proto, embedded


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


def first_cause(failure: BaseException) -> BaseException:
    return failure if failure.__cause__ is None else first_cause(failure.__cause__)
