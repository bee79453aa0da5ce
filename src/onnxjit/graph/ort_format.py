"""From ONNX Runtime's `.ort` file to the ONNX model that it holds.

The numbers are the slots of fields in its schema. Edges, kernel types and saved runtime
optimizations are not read: the nodes alone say what the model computes.
"""

from collections.abc import Iterator

import onnx
from onnx import AttributeProto

from onnxjit import errors
from onnxjit.graph.blocked_channels import NCHWC, unblock
from onnxjit.graph.flatbuffer import Buffer, Damaged, Table
from onnxjit.ops.registry import ONNX

_VERSIONS = ("1", "2", "3", "4", "5", "6")
"""Each only added fields, or changed those that are not read."""
_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE = 1, 2, 3
_FIXED_SIZE, _NAMED_SIZE = 1, 2


def is_ort_format(start: bytes) -> bool:
    """The offset before the mark is small. In ONNX, a producer's name can start at the mark."""
    return start[2:8] == b"\0\0ORTM"


def read_ort(content: bytes, what: str) -> onnx.ModelProto:
    try:
        session = Buffer(content).root()
        if (version := session.text(0)) not in _VERSIONS:
            raise errors.InvalidProtobuf(
                f"{what} has version {version[:20]!r} of the ORT format, but onnxjit knows only"
                f" versions up to {_VERSIONS[-1]}: upgrade onnxjit, or load the .onnx model"
            )
        return _model(session.table(1, "the model"), what)
    except (ValueError, LookupError, TypeError) as failure:
        problem = f"{what} is in the ORT format, but is damaged or cut short: {failure}"
        raise errors.InvalidProtobuf(problem) from failure


def _model(table: Table, what: str) -> onnx.ModelProto:
    model = onnx.ModelProto(
        ir_version=table.number(0, "q"),
        producer_name=table.text(2),
        producer_version=table.text(3),
        domain=table.text(4),
        model_version=table.number(5, "q"),
        doc_string=table.text(6),
    )
    _fill_graph(model.graph, table.table(7, "the graph"))
    model.graph.doc_string = table.text(8)
    opsets = {opset.text(0): opset.number(1, "q") for opset in table.tables(1)}
    graphs = list(_graphs_in(model.graph))
    if blocked := list(filter(_has_blocked_channels, graphs)):
        unblock(blocked, opsets[ONNX], what)
    # The file imports every domain that ONNX Runtime knows, most of which other tools refuse.
    used = {ONNX, *(node.domain for graph in graphs for node in graph.node)}
    for domain in sorted(used & opsets.keys()):
        model.opset_import.add(domain=domain, version=opsets[domain])
    for entry in table.tables(9):
        model.metadata_props.add(key=entry.text(0), value=entry.text(1))
    return model


def _graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _graphs_in(attribute.g)


def _has_blocked_channels(graph: onnx.GraphProto) -> bool:
    return any(node.domain == NCHWC for node in graph.node)


def _fill_graph(graph: onnx.GraphProto, table: Table) -> None:
    """Messages are filled in place, which saves copies."""
    graph.name = "graph"  # ONNX needs a name, and the format keeps none
    for tensor in table.tables(0):
        _fill_tensor(graph.initializer.add(), tensor)
    for stored in table.tables(7):
        sparse = graph.sparse_initializer.add(dims=stored.numbers(2, "q"))
        _fill_tensor(sparse.values, stored.table(0, "a sparse tensor's data"))
        _fill_tensor(sparse.indices, stored.table(1, "a sparse tensor's index"))
    for stored in table.tables(2):
        node = graph.node.add(
            name=stored.text(0),
            domain=stored.text(2),
            op_type=stored.text(5),
            input=stored.texts(8),
            output=stored.texts(9),
        )
        for attribute in stored.tables(10):
            _fill_attribute(node.attribute.add(), attribute)
    _fill_values(graph, table)


def _fill_values(graph: onnx.GraphProto, table: Table) -> None:
    """The types of inner values are left out, unless `unblock` needs them."""
    inputs, outputs = table.texts(5), table.texts(6)
    infos = {name: onnx.ValueInfoProto(name=name) for name in (*inputs, *outputs)}
    needs_all = _has_blocked_channels(graph)
    for value in table.tables(1):
        name = value.text(0)
        if (needs_all or name in infos) and value.has(2):
            infos[name] = onnx.ValueInfoProto(name=name)
            _fill_type(infos[name].type, value.table(2, "a type"))
    graph.input.extend(infos[name] for name in inputs)
    graph.output.extend(infos[name] for name in outputs)
    graph.value_info.extend(infos.values() if needs_all else ())


def _fill_type(type_: onnx.TypeProto, table: Table) -> None:
    kind, details = table.number(1, "B"), table.table(2, "the content of a type")
    if kind == _TENSOR_TYPE:
        type_.tensor_type.elem_type = details.number(0, "i")
        if details.has(1):
            _fill_shape(type_.tensor_type.shape, details.table(1, "a shape"))
    elif kind == _SEQUENCE_TYPE:
        _fill_type(type_.sequence_type.elem_type, details.table(0, "a sequence's type"))
    elif kind == _MAP_TYPE:
        type_.map_type.key_type = details.number(0, "i")
        _fill_type(type_.map_type.value_type, details.table(1, "a map's type"))
    else:
        raise Damaged(f"there is no kind of type {kind}")


def _fill_shape(shape: onnx.TensorShapeProto, table: Table) -> None:
    shape.SetInParent()  # a scalar's shape is empty, not absent
    for axis in table.tables(0):
        size = shape.dim.add()
        if axis.has(0):
            stored = axis.table(0, "a size")
            if (kind := stored.number(0, "b")) == _FIXED_SIZE:
                size.dim_value = stored.number(1, "q")
            elif kind == _NAMED_SIZE:
                size.dim_param = stored.text(2)


def _fill_attribute(attribute: AttributeProto, table: Table) -> None:
    attribute.name, kind = table.text(0), table.number(2, "i")
    match kind:
        case AttributeProto.FLOAT:
            attribute.f = table.number(3, "f")
        case AttributeProto.INT:
            attribute.i = table.number(4, "q")
        case AttributeProto.STRING:
            attribute.s = table.string(5)
        case AttributeProto.TENSOR:
            _fill_tensor(attribute.t, table.table(6, "an attribute's tensor"))
        case AttributeProto.GRAPH:
            _fill_graph(attribute.g, table.table(7, "an attribute's graph"))
        case AttributeProto.FLOATS:
            attribute.floats.extend(table.numbers(8, "f"))
        case AttributeProto.INTS:
            attribute.ints.extend(table.numbers(9, "q"))
        case AttributeProto.STRINGS:
            attribute.strings.extend(table.strings(10))
        case AttributeProto.TENSORS:
            for tensor in table.tables(11):
                _fill_tensor(attribute.tensors.add(), tensor)
        case _:
            raise Damaged(f"the attribute {attribute.name!r} has the unknown type {kind}")
    attribute.type = kind


def _fill_tensor(tensor: onnx.TensorProto, table: Table) -> None:
    tensor.name, tensor.data_type = table.text(0), table.number(3, "i")
    tensor.dims.extend(table.numbers(2, "q"))
    if table.number(6, "q", default=-1) >= 0:
        raise Damaged(f"the tensor {tensor.name!r} lies in another file, as only checkpoints allow")
    if tensor.data_type == onnx.TensorProto.STRING:
        tensor.string_data.extend(table.strings(5))
    else:
        tensor.raw_data = table.data(4)
