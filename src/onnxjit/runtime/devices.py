"""Memory that the CPU cannot read, and programs that work in it. Nothing here imports CUDA."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onnxjit import errors

if TYPE_CHECKING:
    from onnxjit.runtime.cuda import CudaDevice

DLPACK_CUDA = 2
DEFAULT_STREAM = 1
"""CUDA's handle for its legacy default stream, on which PyTorch and CuPy usually work."""


class Device(ABC):
    """Memory that the CPU cannot read, and the stream that orders the work on it.

    A device array is any object with a `shape`. It is dropped when its run ends, and should then
    free its memory. Copies and engines may just enqueue their work; only `download` must wait.
    """

    holds_cuda_arrays: ClassVar[bool] = False
    """Whether its arrays are `CudaArray`s, which callers may feed to `upload` and may keep."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """`array` is contiguous, and the device may keep it."""

    @abstractmethod
    def download(self, array: Any) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class Block:
    """A GPU's memory. If it came from a pool, it returns there when this object is dropped."""

    device: CudaDevice
    address: int
    owner: object = None
    """What keeps another library's memory alive."""


@dataclass(frozen=True, eq=False)
class CudaArray:
    """Row-major. Reading or writing it from NumPy copies, and waits for the copy."""

    block: Block
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a GPU reaches NumPy only as a copy")
        return np.asarray(self.block.device.on_default_stream.download(self), dtype)

    def __setitem__(self, everything: object, source: AnyArray) -> None:
        if isinstance(source, np.ndarray):
            source = np.asarray(source, self.dtype, order="C")
        device = self.block.device.on_default_stream
        device.copy(self.block.address, address_of(source), self.nbytes)
        device.synchronize()

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.block.device.id

    def __dlpack__(self, **settings: Any) -> Any:
        from cuda.core import Buffer
        from cuda.core.utils import StridedMemoryView

        self.block.device.select()
        memory = Buffer.from_handle(self.block.address, self.nbytes, owner=self)
        view = StridedMemoryView.from_buffer(memory, self.shape, dtype=self.dtype)
        return view.__dlpack__(**settings)


type AnyArray = NDArray[Any] | CudaArray
type Places = Mapping[int, AnyArray | None]
"""By position, where outputs go: into an array, or with None into a new one on the device."""


class DeviceProgram(ABC):
    """A traced block, compiled for a device. Any threads may run it."""

    names: Sequence[str]
    """Of its parameters."""

    @abstractmethod
    def run(self, inputs: Sequence[AnyArray], into: Places, sizes: Sequence[int] = ()) -> list[Any]:
        """The outputs, finished. Those that are not in `into` are new NumPy arrays.

        Unless all of the caller's arrays fit their outputs, it writes to none.
        `sizes` are the values of the symbols that it was compiled with.
        """


def address_of(array: AnyArray) -> int:
    return array.block.address if isinstance(array, CudaArray) else array.ctypes.data


def is_plain(value: object) -> bool:
    """Whether it is an array that a copy of bytes can read or fill."""
    if type(value) is np.ndarray:
        return value.flags.c_contiguous and value.dtype.isnative
    return isinstance(value, CudaArray)


def on_gpu(array: AnyArray, device: CudaDevice) -> CudaArray:
    """The array itself, if it lies there already."""
    if isinstance(array, CudaArray) and array.block.device.id == device.id:
        return array
    if array.dtype == object:
        raise errors.InvalidArgument("strings cannot lie on a GPU")
    copy = device.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def gpu_named(device_type: str, device_id: int) -> CudaDevice | None:
    """For values that belong to no session. None for the CPU."""
    if device_type.lower() == "cpu":
        return None
    if device_type.lower() not in ("cuda", "gpu"):
        raise errors.InvalidArgument(f"values lie on 'cpu' or 'cuda', not on {device_type!r}")
    try:
        from onnxjit.runtime.cuda import shared_device

        return shared_device(device_id)
    except (ImportError, errors.EPFail) as failure:
        raise errors.InvalidArgument(f"values cannot lie on 'cuda' here: {failure}") from failure


def is_on_gpu(value: object) -> bool:
    """Whether it is a CUDA tensor of any library that speaks DLPack."""
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA


def from_dlpack(tensor: Any) -> CudaArray:
    """The same memory. Whatever still writes it will be over before the default stream reads."""
    if isinstance(tensor, CudaArray):
        return tensor
    device = gpu_named("cuda", tensor.__dlpack_device__()[1])
    assert device is not None
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_dlpack(tensor, DEFAULT_STREAM)
    shape = tuple(view.shape)
    steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if 0 not in shape and any(
        size > 1 and stride != step
        for size, stride, step in zip(shape, view.strides or (), steps, strict=False)
    ):
        raise errors.InvalidArgument("a tensor on a GPU must be contiguous, in row-major order")
    return CudaArray(Block(device, view.ptr, view), np.dtype(view.dtype), shape)
