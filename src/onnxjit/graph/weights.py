"""Turning a model's stored tensors into arrays, wherever and however they are stored."""

import math
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxjit import errors
from onnxjit.graph.external import locate
from onnxjit.tensor import Array

_LFS_POINTER = b"version https://git-lfs"
_LARGEST_DENSIFIED = 2**31
"""The most bytes that a protobuf can hold, for all of a model's sparse tensors together."""


def refuse_lfs_pointer(content: bytes | mmap.mmap, what: str) -> None:
    if content[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise errors.InvalidProtobuf(
            f"{what} is a Git LFS pointer, not the file itself: fetch it with `git lfs pull`"
        )


class WeightReader:
    """Reads each tensor once. External files are mapped, not copied."""

    def __init__(self, model_path: Path | None, embedded: Mapping[str, Array]) -> None:
        """`embedded` has the bytes of the locations that `wire.parse` made up."""
        self._model_path, self._embedded = model_path, embedded
        self.locations: set[str] = set()
        """Those of the external files that it has read."""
        self.densified_bytes = 0
        self._files: dict[Path, bytes | mmap.mmap] = {}

    def read(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        """The same tensor, checked, and no longer tied to the protobuf."""
        try:
            if any(size < 0 for size in tensor.shape.numpy()):
                raise ValueError("a size is negative")
            if tensor.dtype == ir.DataType.STRING:
                strings = [text.encode() for text in to_array(tensor).flat]
                return ir.StringTensor(
                    strings, shape=ir.Shape(tensor.shape.numpy()), name=tensor.name
                )
            if isinstance(tensor, ir.ExternalTensor):
                return ir.Tensor(self._map(tensor), tensor.dtype, name=tensor.name)
            # `onnx_ir` would make up zeros for data that is missing, or is packed and too short.
            stored, needed = len(tensor.tobytes()), _bytes_needed(tensor)
            if stored != needed and (not stored or tensor.dtype.bitwidth in (2, 4)):
                raise ValueError(f"it needs {needed} bytes, not {stored}")
            return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
        except (ValueError, TypeError, AssertionError) as failure:
            raise errors.InvalidGraph(
                f"the data of tensor {tensor.name!r} does not fit its type and shape"
                f" {tensor.shape}: {failure}"
            ) from failure

    def _map(self, tensor: ir.ExternalTensor) -> Array:
        location = str(tensor.location)
        content = (
            self._embedded[location].data if location in self._embedded else self._open(location)
        )
        start, shape = tensor.offset or 0, tensor.shape.numpy()
        length = _bytes_needed(tensor)
        if tensor.length not in (None, 0, length) or not 0 <= start <= len(content) - length:
            raise ValueError(
                f"it needs {length} bytes, but the model points to {tensor.length or length}"
                f" at offset {start} of {location}, which has {len(content)}"
            )
        raw = np.frombuffer(content, np.uint8, length, start)
        if tensor.dtype.bitwidth < 8:
            packed = onnx.TensorProto(dims=shape, data_type=tensor.dtype, raw_data=raw.tobytes())
            return onnx.numpy_helper.to_array(packed)
        return np.require(raw.view(tensor.dtype.numpy()).reshape(shape), requirements=["ALIGNED"])

    def _open(self, location: str) -> bytes | mmap.mmap:
        if self._model_path is None:
            raise errors.NoSuchFile(
                f"the model keeps its weights in {location!r}, so load it by its path, not as bytes"
            )
        path = locate(self._model_path, location)
        self.locations.add(location)
        if path not in self._files:
            try:
                with path.open("rb") as file:
                    self._files[path] = (
                        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                        if path.stat().st_size
                        else b""
                    )
            except OSError as failure:
                raise errors.NoSuchFile(f"cannot read {path}: {failure.strerror}") from failure
            refuse_lfs_pointer(self._files[path], str(path))
        return self._files[path]


def _bytes_needed(tensor: ir.TensorProtocol) -> int:
    """`nbytes` goes through a float, which an absurd shape overflows."""
    return (math.prod(tensor.shape.numpy()) * tensor.dtype.bitwidth + 7) // 8


def to_array(tensor: ir.TensorProtocol) -> Array:
    """Strings become object arrays of `str`."""
    if isinstance(tensor, ir.StringTensor):
        texts = [text.decode() for text in tensor.string_data()]
        return np.array(texts, object).reshape(tensor.shape.numpy())
    return tensor.numpy()


def densify(sparse: onnx.SparseTensorProto, reader: WeightReader) -> onnx.TensorProto:
    values, indices = (
        to_array(reader.read(ir.serde.deserialize_tensor(part)))
        for part in (sparse.values, sparse.indices)
    )
    shape, name = tuple(sparse.dims), sparse.values.name
    try:
        reader.densified_bytes += math.prod(shape) * values.itemsize
        if reader.densified_bytes >= _LARGEST_DENSIFIED:
            raise ValueError(f"its shape {shape} is too large")
        dense = (
            np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
        )
        if values.size:
            coordinates = indices.T if indices.ndim == 2 else np.unravel_index(indices, shape)
            dense.reshape(-1)[np.ravel_multi_index(tuple(coordinates), shape)] = values
        return onnx.numpy_helper.from_array(dense, name)
    except (ValueError, TypeError, MemoryError) as failure:
        raise errors.InvalidGraph(f"the sparse tensor {name!r} is invalid: {failure}") from failure
