"""Kernels, events and graphs, through `cuda-bindings`. A stream is its handle."""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from cuda import pathfinder
from cuda.bindings import driver
from cuda.bindings import runtime as cudart

from onnxjit.jit import Routine, llvm
from onnxjit.runtime.cuda import call


class Function:
    """A kernel on the current GPU. Each of its parameters takes 64 bits."""

    def __init__(self, routine: Routine, parameters: int) -> None:
        module = call(driver.cuModuleLoadData, llvm.ptx(routine, libdevice).encode() + b"\0")
        weakref.finalize(self, driver.cuModuleUnload, module).atexit = False
        self._handle = call(driver.cuModuleGetFunction, module, routine.name.encode())
        self._words = (ctypes.c_int64 * parameters)()
        places = (ctypes.addressof(self._words) + 8 * number for number in range(parameters))
        self._places = (ctypes.c_void_p * parameters)(*places)

    def launch(self, blocks: int, threads: int, arguments: list[Any], stream: int) -> None:
        """For one thread at a time."""
        self._words[:] = arguments
        geometry, places = (blocks, 1, 1, threads, 1, 1), ctypes.addressof(self._places)
        call(driver.cuLaunchKernel, self._handle, *geometry, 0, stream, places, 0)


class Event:
    def __init__(self, *, is_timed: bool = False) -> None:
        flags = cudart.cudaEventDefault if is_timed else cudart.cudaEventDisableTiming
        self._handle = call(cudart.cudaEventCreateWithFlags, flags)
        weakref.finalize(self, cudart.cudaEventDestroy, self._handle).atexit = False

    def record(self, stream: int) -> None:
        call(cudart.cudaEventRecord, self._handle, stream)

    def delay(self, stream: int) -> None:
        """Have the stream wait for what was last recorded."""
        call(cudart.cudaStreamWaitEvent, stream, self._handle, 0)

    def seconds_since(self, earlier: Event) -> float:
        call(cudart.cudaEventSynchronize, self._handle)
        return float(call(cudart.cudaEventElapsedTime, earlier._handle, self._handle)) / 1000


class Graph:
    """What `enqueue` puts on a stream, recorded so that it can be launched in one call."""

    def __init__(self, enqueue: Callable[[int], None], idle_stream: int) -> None:
        # In a stricter mode, a `cudaFree` that the collector makes meanwhile would spoil it.
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed
        call(cudart.cudaStreamBeginCapture, idle_stream, mode)
        try:
            enqueue(idle_stream)
        except BaseException:
            cudart.cudaStreamEndCapture(idle_stream)
            raise
        graph = call(cudart.cudaStreamEndCapture, idle_stream)
        try:
            self._handle = call(cudart.cudaGraphInstantiate, graph, 0)
        finally:
            cudart.cudaGraphDestroy(graph)
        weakref.finalize(self, cudart.cudaGraphExecDestroy, self._handle).atexit = False

    def launch(self, stream: int) -> None:
        call(cudart.cudaGraphLaunch, self._handle, stream)


class MappedWords:
    """The CPU's memory, which kernels can write to at `address`. It starts as zeros."""

    def __init__(self, count: int) -> None:
        self.address = int(call(cudart.cudaHostAlloc, 8 * count, cudart.cudaHostAllocMapped))
        weakref.finalize(self, cudart.cudaFreeHost, self.address).atexit = False
        self.array = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(self.address))
        self.array[:] = 0


def fill_with_zeros(address: int, size: int, stream: int) -> None:
    call(cudart.cudaMemsetAsync, address, 0, size, stream)


@cache
def libdevice() -> bytes:
    return Path(pathfinder.find_bitcode_lib("device")).read_bytes()
