"""`OrtValue` and `OrtDevice`: ONNX Runtime's wrappers, here around NumPy's arrays or a GPU's."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnxjit import errors
from onnxjit.runtime.devices import (
    AnyArray,
    Block,
    CudaArray,
    address_of,
    from_dlpack,
    gpu_named,
    is_on_gpu,
    on_gpu,
)
from onnxjit.runtime.signature import dtype_named

if TYPE_CHECKING:
    from onnxjit.runtime.cuda import CudaDevice

type ElementType = DTypeLike | int
"""NumPy's dtype, or the number that `onnx.TensorProto` has for it."""

# In the order of ONNX's numbers, from 1. The minimal runtime cannot ask `onnx` for them.
_DTYPE_NAMES = (
    "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16",
    "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn",
    "float8_e8m0fnu", "uint2", "int2",
)  # fmt: skip
_ONNX_SPELLINGS = {
    "float32": "float", "float64": "double", "object": "string", "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}  # fmt: skip
_PACKED = ("uint4", "int4", "float4_e2m1fn", "uint2", "int2")


@dataclass(frozen=True)
class OrtDevice:
    gpu: int | None = None

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(None if gpu_named(ort_device_name, device_id) is None else device_id)

    def device_id(self) -> int:
        return self.gpu or 0

    def device_type(self) -> int:
        return int(self.gpu is not None)


class OrtValue:
    """An input or an output. A tensor shares the memory of the array that it was made from."""

    def __init__(self, content: Any) -> None:
        self.content = content
        """As `run` takes and gives it: an array, a list, a dict or None."""

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """On the CPU, it copies only what is not contiguous, aligned and in native byte order."""
        gpu, array = gpu_named(device_type, device_id), np.asarray(array)
        dtype = object if array.dtype.kind in "SUT" else array.dtype.newbyteorder("=")
        array = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
        return cls(on_gpu(array, gpu) if gpu else array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """The same bits, read as another type of the same size."""
        dtype = _plain_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise errors.InvalidArgument(f"{data.dtype} cannot be read as {dtype}: sizes differ")
        return cls(cls.ortvalue_from_numpy(data).numpy().view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        zeros = np.zeros(shape, _plain_dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        if is_on_gpu(data):
            return cls(from_dlpack(data))
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """From a GPU, it is a copy."""
        return np.asarray(self.tensor)

    @property
    def tensor(self) -> AnyArray:
        if not isinstance(self.content, np.ndarray | CudaArray):
            held = type(self.content).__name__
            raise errors.InvalidArgument(f"this OrtValue holds no tensor, but a {held}")
        return self.content

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        own, new = self.tensor, data.tensor if isinstance(data, OrtValue) else np.asarray(data)
        if new.size != own.size or not np.can_cast(new.dtype, own.dtype, "equiv"):
            raise errors.InvalidArgument(
                f"expected {own.size} elements of {own.dtype}, got {new.size} of {new.dtype}"
            )
        own[...] = new if new.shape == own.shape else np.asarray(new).reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def element_type(self) -> int:
        return _DTYPE_NAMES.index(self.tensor.dtype.name) + 1

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self.content:
            return f"seq({OrtValue(self.content[0]).data_type()})"
        name = self.tensor.dtype.name
        return f"tensor({_ONNX_SPELLINGS.get(name, name.replace('_', ''))})"

    def data_ptr(self) -> int:
        return address_of(self.tensor)

    def tensor_size_in_bytes(self) -> int:
        return self.tensor.nbytes

    def device_name(self) -> str:
        return "cuda" if isinstance(self.content, CudaArray) else "cpu"

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray | CudaArray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        items = self.content
        return isinstance(items, list) and all(isinstance(item, np.ndarray) for item in items)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.tensor, dtype, copy=copy)

    def __dlpack__(self, **settings: Any) -> Any:
        return self.tensor.__dlpack__(**settings)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


def value_at(
    address: int, element_type: ElementType, shape: Sequence[int], gpu: CudaDevice | None = None
) -> OrtValue:
    """A view of memory that the caller owns, and must keep alive."""
    dtype = _plain_dtype(element_type)
    if any(size < 0 for size in shape):
        raise errors.InvalidArgument(f"a buffer cannot have the shape {list(shape)}")
    length = math.prod(map(int, shape)) * dtype.itemsize
    if length == 0:  # PyTorch gives an empty tensor no address
        return OrtValue(np.empty(shape, dtype))
    if address <= 0:
        raise errors.InvalidArgument(f"a buffer cannot lie at the address {address}")
    if gpu is not None:
        return OrtValue(CudaArray(Block(gpu, int(address)), dtype, tuple(map(int, shape))))
    memory = (ctypes.c_char * length).from_address(int(address))
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _plain_dtype(element_type: ElementType) -> np.dtype[Any]:
    """One whose bytes mean the same to NumPy and to ONNX Runtime."""
    if not isinstance(element_type, int):
        dtype = np.dtype(element_type)
    elif 1 <= element_type <= len(_DTYPE_NAMES):
        dtype = dtype_named(_DTYPE_NAMES[element_type - 1])
    else:
        raise errors.InvalidArgument(f"ONNX has no element type {element_type}")
    if dtype.name not in _DTYPE_NAMES or dtype.name in ("object", *_PACKED):
        raise errors.NotImplemented(f"raw memory cannot hold {dtype}: pass an array of that dtype")
    return dtype
