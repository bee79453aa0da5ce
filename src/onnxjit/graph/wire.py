"""Parsing an ONNX file while its large weights go straight into arrays.

Through protobuf they would be copied three times: from the file, into a message, and out again.
"""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxjit.tensor import Array

_NUMBER, _BYTES = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | _BYTES
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _BYTES
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER << 3 | _BYTES
_LEAST_DETACHED = 1 << 14


def parse(file: BinaryIO, length: int) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Large initializers become external data, whose bytes are given for each location."""
    stream, model, detached = _Stream(file), onnx.ModelProto(), dict[str, Array]()
    for tag, size in stream.fields(length):
        if tag == _GRAPH:
            detached |= _read_graph(stream, size, model.graph)
        else:
            model.MergeFromString(stream.whole_field(size))
    return model, detached


def _read_graph(stream: _Stream, length: int, graph: onnx.GraphProto) -> dict[str, Array]:
    graph.SetInParent()
    detached: dict[str, Array] = {}
    for tag, size in stream.fields(length):
        if tag == _INITIALIZER and size >= _LEAST_DETACHED:
            detached |= _read_tensor(stream, size, graph.initializer.add())
        else:
            graph.MergeFromString(stream.whole_field(size))
    return detached


def _read_tensor(stream: _Stream, length: int, tensor: onnx.TensorProto) -> dict[str, Array]:
    data = None
    for tag, size in stream.fields(length):
        if tag == _RAW_DATA:
            data = stream.array(size)
        else:
            tensor.MergeFromString(stream.whole_field(size))
    if data is None or tensor.data_location == tensor.EXTERNAL or tensor.data_type == tensor.STRING:
        return {}
    location = f"the model's field up to byte {stream.position()}"
    tensor.data_location = tensor.EXTERNAL
    tensor.ClearField("external_data")
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="length", value=str(len(data)))
    return {location: data}


class _Stream:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._header = bytearray()

    def fields(self, length: int) -> Iterator[tuple[int, int]]:
        """The tag of each field in a message, and how many of its bytes the caller must read."""
        while length:
            self._header.clear()
            tag = self._number()
            if (kind := tag & 7) in (_NUMBER, _BYTES):
                size = self._number() * (kind == _BYTES)
            elif kind in _FIXED_LENGTHS:
                size = _FIXED_LENGTHS[kind]
            else:
                raise DecodeError(f"a field is of the unknown kind {kind}")
            length -= len(self._header) + size
            if length < 0:
                raise DecodeError("a field is longer than its message")
            yield tag, size

    def position(self) -> int:
        return self._file.tell()

    def whole_field(self, size: int) -> bytes:
        return bytes(self._header) + self._file.read(size)

    def array(self, size: int) -> Array:
        array = np.empty(size, np.uint8)
        if self._file.readinto(array) != size:  # type: ignore[attr-defined]
            raise DecodeError("the file is cut short")
        array.flags.writeable = False
        return array

    def _number(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            self._header += byte
            number |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return number
        raise DecodeError("a number has no end")
