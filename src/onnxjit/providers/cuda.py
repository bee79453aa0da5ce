"""An NVIDIA GPU's memory and a stream, through `cuda-bindings`."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.providers.interface import Device
from onnxjit.providers.settings import Settings

_ALIGNMENT = 256
"""What `cudaMalloc` guarantees."""


@dataclass(frozen=True)
class Block:
    """Device memory. It returns to its pool when this object is dropped."""

    address: int


@dataclass(frozen=True)
class CudaArray:
    block: Block
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class CudaDevice(Device):
    """All work goes to one stream, so a block can be reused while its last reader is queued."""

    def __init__(self, settings: Settings) -> None:
        self._id = settings.integer("device_id")
        users_stream = settings.integer("user_compute_stream")
        settings.flag("has_user_compute_stream")  # The handle itself says so.
        if self._id >= (count := _call(cudart.cudaGetDeviceCount)):
            raise settings.invalid("device_id", f"less than {count}, the number of GPUs")
        gpu = _call(cudart.cudaGetDeviceProperties, self._id)
        self.model = f"{gpu.name.decode()} sm_{gpu.major}{gpu.minor}"
        self.select()
        self.stream = users_stream or self._new_stream()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._allocated: set[int] = set()
        self._uploading: list[NDArray[Any]] = []
        self._lock = Lock()
        weakref.finalize(self, _free, self._allocated).atexit = False

    def select(self) -> None:
        """CUDA has a current device for each thread."""
        _call(cudart.cudaSetDevice, self._id)

    def allocate(self, size: int) -> Block:
        """From a pool, since `cudaFree` waits for the GPU. The address is never null."""
        size = max(_ALIGNMENT, 1 << (size - 1).bit_length())
        with self._lock:
            idle = self._idle[size]
            block = Block(idle.pop() if idle else self._new_memory(size))
        weakref.finalize(block, self._recycle, size, block.address)
        return block

    def upload(self, array: NDArray[Any]) -> CudaArray:
        block = self.allocate(array.nbytes)
        direction = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(block.address, array.ctypes.data, array.nbytes, direction)
        with self._lock:
            self._uploading.append(array)
        return CudaArray(block, array.dtype, array.shape)

    def download(self, array: CudaArray) -> NDArray[Any]:
        result = np.empty(array.shape, array.dtype)
        direction = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(result.ctypes.data, array.block.address, result.nbytes, direction)
        self.synchronize()
        return result

    def synchronize(self) -> None:
        with self._lock:
            sources, self._uploading = self._uploading, []
        _call(cudart.cudaStreamSynchronize, self.stream)
        sources.clear()

    def _copy(self, target: int, source: int, size: int, direction: Any) -> None:
        if size:
            self.select()
            _call(cudart.cudaMemcpyAsync, target, source, size, direction, self.stream)

    def _new_stream(self) -> int:
        stream = int(_call(cudart.cudaStreamCreateWithFlags, cudart.cudaStreamNonBlocking))
        weakref.finalize(self, cudart.cudaStreamDestroy, stream).atexit = False
        return stream

    def _new_memory(self, size: int) -> int:
        with suppress(errors.EPFail):
            return self._malloc(size)
        # Blocks of other sizes may be what fills the GPU.
        for idle in self._idle.values():
            while idle:
                self._allocated.remove(address := idle.pop())
                _call(cudart.cudaFree, address)
        return self._malloc(size)

    def _malloc(self, size: int) -> int:
        self.select()
        self._allocated.add(address := int(_call(cudart.cudaMalloc, size)))
        return address

    def _recycle(self, size: int, address: int) -> None:
        # It takes no lock, because the collector may call it while the lock is held.
        self._idle[size].append(address)


def _free(addresses: set[int]) -> None:
    for address in addresses:
        cudart.cudaFree(address)


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != cudart.cudaError_t.cudaSuccess:
        raise errors.EPFail(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
