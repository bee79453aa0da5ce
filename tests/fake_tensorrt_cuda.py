"""A strict stand-in for `cuda.bindings.runtime`.

Device addresses are not host addresses, new memory holds garbage, and work on a stream does not
happen until the stream is synchronized. What CUDA leaves undefined is an `AssertionError` here.
"""

import ctypes
import enum
import itertools
import threading
from collections import deque
from types import SimpleNamespace

DEVICES = 2


class Error(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorMemoryAllocation = 2
    cudaErrorInsufficientDriver = 35
    cudaErrorInvalidDevice = 101


class Kind(enum.IntEnum):
    cudaMemcpyDefault = 4


class Handle:
    """Like `cudaStream_t`, it converts to an integer but is not one."""

    def __init__(self, value):
        self._value = value

    def __int__(self):
        return self._value


class Gpu:
    """The state behind the API, which tests and the fake TensorRT look into."""

    def __init__(self):
        self.name = b"Fake GPU"
        self.has_driver = True
        self.most_bytes = 1 << 30
        self.memory = {}
        self.owners = {}
        self.streams = {}
        self.mallocs = 0
        self.copies = []
        self.lock = threading.RLock()
        self._thread = threading.local()
        self._addresses = itertools.count(1 << 60, 1 << 32)

    @property
    def current(self):
        return getattr(self._thread, "device", 0)

    @current.setter
    def current(self, device):
        self._thread.device = device

    def new_handle(self, table, value):
        handle = next(self._addresses)
        table[handle], self.owners[handle] = value, self.current
        return handle

    def view(self, address, size):
        assert address in self.memory, "not device memory, or freed"
        assert size <= len(self.memory[address]), "beyond the allocation"
        return memoryview(self.memory[address])[:size]

    def enqueue(self, stream, work, *addresses):
        for handle in (int(stream), *addresses):
            assert self.owners[handle] == self.current, "it belongs to another device"
        self.streams[int(stream)].append(work)

    def drain(self, stream):
        with self.lock:
            queue = self.streams[int(stream)]
            while queue:
                queue.popleft()()


def runtime(gpu):
    ok = Error.cudaSuccess

    def cudaGetDeviceCount():
        return (ok, DEVICES) if gpu.has_driver else (Error.cudaErrorInsufficientDriver, None)

    def cudaGetDevice():
        return (ok, gpu.current) if gpu.has_driver else (Error.cudaErrorInsufficientDriver, None)

    def cudaSetDevice(device):
        if not 0 <= device < DEVICES:
            return (Error.cudaErrorInvalidDevice,)
        gpu.current = device
        return (ok,)

    def cudaGetDeviceProperties(device):
        if not gpu.has_driver:
            return Error.cudaErrorInsufficientDriver, None
        if not 0 <= device < DEVICES:
            return Error.cudaErrorInvalidDevice, None
        return ok, SimpleNamespace(name=gpu.name, major=8, minor=6)

    def cudaMalloc(size):
        if size > gpu.most_bytes:
            return Error.cudaErrorMemoryAllocation, None
        gpu.mallocs += 1
        return ok, gpu.new_handle(gpu.memory, bytearray(b"\xff" * size)) if size else 0

    def cudaFree(devPtr):
        for stream in list(gpu.streams):  # It waits for the device.
            gpu.drain(stream)
        del gpu.memory[devPtr]
        return (ok,)

    def cudaStreamCreateWithFlags(flags):
        return ok, Handle(gpu.new_handle(gpu.streams, deque()))

    def cudaStreamSynchronize(stream):
        gpu.drain(stream)
        return (ok,)

    def cudaStreamDestroy(stream):
        gpu.drain(stream)
        gpu.owners[int(stream)] = None
        return (ok,)

    def cudaMemcpyAsync(dst, src, count, kind, stream):
        def upload():
            gpu.view(dst, count)[:] = ctypes.string_at(src, count)

        def download():
            ctypes.memmove(dst, bytes(gpu.view(src, count)), count)

        is_upload = dst in gpu.memory
        on_host, on_device = (src, dst) if is_upload else (dst, src)
        assert on_host not in gpu.memory
        gpu.copies.append(is_upload)
        gpu.enqueue(stream, upload if is_upload else download, on_device)
        return (ok,)

    functions = {name: value for name, value in locals().items() if name.startswith("cuda")}
    return SimpleNamespace(
        cudaError_t=Error, cudaMemcpyKind=Kind, cudaStreamNonBlocking=1, **functions
    )
