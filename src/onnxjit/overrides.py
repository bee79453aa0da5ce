"""The options that change a model itself, before it is compiled."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.graph.load import read_proto
from onnxjit.graph.weights import WeightReader, to_array
from onnxjit.optimize.files import LARGEST_EMBEDDED
from onnxjit.options import SessionOptions


def overridden(source: Path | bytes, options: SessionOptions) -> bytes:
    """The model with the options' initializers and denoted sizes, and with no external data."""
    model = read_proto(source)
    for port in model.graph.input:
        for size in port.type.tensor_type.shape.dim:
            fixed = options.denotation_overrides.get(size.denotation.lower())
            if fixed is not None:
                _fix(port.name, size, fixed)

    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    if unknown := options.initializers.keys() - tensors.keys():
        raise errors.InvalidArgument(f"the model has no initializers named {sorted(unknown)}")
    arrays = dict(options.initializers)
    reader = WeightReader(None if isinstance(source, bytes) else source, {})
    for name, tensor in tensors.items():
        if name not in arrays and tensor.data_location == tensor.EXTERNAL:
            arrays[name] = to_array(reader.read(ir.serde.deserialize_tensor(tensor)))
    if sum(array.nbytes for array in arrays.values()) > LARGEST_EMBEDDED:
        raise errors.NotImplemented(
            "initializers and denotations are set only in models under 2 GB"
        )
    for name, array in arrays.items():
        _replace(tensors[name], array)
    return bytes(model.SerializeToString())


def _fix(name: str, size: onnx.TensorShapeProto.Dimension, fixed: int) -> None:
    if size.HasField("dim_value") and size.dim_value >= 0 and size.dim_value != fixed:
        raise errors.InvalidArgument(
            f"the input {name!r} fixes {size.denotation} at {size.dim_value}, not {fixed}"
        )
    size.dim_value = fixed


def _replace(tensor: onnx.TensorProto, array: NDArray[Any]) -> None:
    new = onnx.numpy_helper.from_array(array, tensor.name)
    if (new.data_type, new.dims) != (tensor.data_type, tensor.dims):
        wanted, given = (
            f"{onnx.TensorProto.DataType.Name(t.data_type).lower()}{list(t.dims)}"
            for t in (tensor, new)
        )
        raise errors.InvalidArgument(f"the initializer {tensor.name!r} is {wanted}, not {given}")
    tensor.CopyFrom(new)
