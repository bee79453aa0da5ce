"""An NVIDIA GPU's memory and a stream, through `cuda-bindings`."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.devices import DEFAULT_STREAM, AnyArray, Block, CudaArray, Device, address_of

ALIGNMENT = 256
"""What `cudaMalloc` guarantees."""
_ANY_DIRECTION = cudart.cudaMemcpyKind.cudaMemcpyDefault


class CudaDevice(Device):
    """All work goes to one stream, so a block can be reused while its last reader is queued."""

    holds_cuda_arrays = True

    def __init__(self, device_id: int = 0, stream: int = 0) -> None:
        """Without a `stream`, it makes its own."""
        self.id = device_id
        if device_id not in range(count := call(cudart.cudaGetDeviceCount)):
            raise errors.InvalidArgument(
                f"device_id must be less than {count}, the number of GPUs, not {device_id}"
            )
        gpu = call(cudart.cudaGetDeviceProperties, device_id)
        self.capability: int = 10 * gpu.major + gpu.minor
        self.model = f"{gpu.name.decode()} sm_{self.capability}"
        self.select()
        self.stream = stream or self.new_stream()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._allocated: set[int] = set()
        self._uploading: list[AnyArray] = []
        self._lock = Lock()
        weakref.finalize(self, _free, cudart.cudaFree, self._allocated).atexit = False

    def select(self) -> None:
        """CUDA has a current device for each thread."""
        call(cudart.cudaSetDevice, self.id)

    def new_stream(self) -> int:
        stream = int(call(cudart.cudaStreamCreateWithFlags, cudart.cudaStreamNonBlocking))
        weakref.finalize(self, cudart.cudaStreamDestroy, stream).atexit = False
        return stream

    def allocate(self, size: int) -> Block:
        """From a pool, since `cudaFree` waits for the GPU. The address is never null."""
        size = size_class(size)
        with self._lock:
            idle = self._idle[size]
            address = idle.pop() if idle else self._new_memory(size)
        block = Block(self, address)
        # It takes no lock, because the collector may call it while the lock is held.
        weakref.finalize(block, idle.append, address).atexit = False
        return block

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> CudaArray:
        return CudaArray(self.allocate(math.prod(shape) * dtype.itemsize), dtype, tuple(shape))

    def upload(self, array: AnyArray) -> CudaArray:
        if isinstance(array, CudaArray):  # another library may still be writing it
            array.block.device.on_default_stream.synchronize()
        result = self.empty(array.shape, array.dtype)
        self.copy(result.block.address, address_of(array), array.nbytes)
        with self._lock:
            self._uploading.append(array)
        return result

    def download(self, array: CudaArray) -> NDArray[Any]:
        result = np.empty(array.shape, array.dtype)
        self.copy(result.ctypes.data, array.block.address, result.nbytes)
        self.synchronize()
        return result

    def copy(self, target: int, source: int, size: int) -> None:
        """Enqueue a copy. Either address may be the CPU's."""
        if size:
            self.select()
            call(cudart.cudaMemcpyAsync, target, source, size, _ANY_DIRECTION, self.stream)

    def synchronize(self) -> None:
        with self._lock:
            sources, self._uploading = self._uploading, []
        self.select()
        call(cudart.cudaStreamSynchronize, self.stream)
        sources.clear()

    @property
    def on_default_stream(self) -> CudaDevice:
        return shared_device(self.id)

    def synchronize_all_streams(self) -> None:
        self.select()
        call(cudart.cudaDeviceSynchronize)

    def release_idle(self) -> None:
        with self._lock:
            self._release_idle()

    def _release_idle(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                self._allocated.remove(address := idle.pop())
                call(cudart.cudaFree, address)

    def _new_memory(self, size: int) -> int:
        if size >= 2**63:
            raise errors.EPFail(f"no GPU has {size:,} bytes of memory")
        with suppress(errors.EPFail):
            return self._malloc(size)
        self._release_idle()  # Blocks of other sizes may be what fills the GPU.
        return self._malloc(size)

    def _malloc(self, size: int) -> int:
        self.select()
        self._allocated.add(address := int(call(cudart.cudaMalloc, size)))
        return address


@cache
def shared_device(device_id: int) -> CudaDevice:
    """It works on the default stream, and so after whatever other libraries have put there."""
    return CudaDevice(device_id, DEFAULT_STREAM)


def size_class(size: int) -> int:
    """The next of the sizes that pools keep, of which there are eight to each doubling."""
    step = max(ALIGNMENT, 1 << size.bit_length() >> 4)
    return max(step, -(-size // step) * step)


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """A function of CUDA's runtime or driver, with its result."""
    status, *results = function(*arguments)
    if status:
        raise errors.EPFail(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def _free(free: Callable[[int], object], addresses: set[int]) -> None:
    for address in addresses:
        free(address)
