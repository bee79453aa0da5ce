"""Running one serialized TensorRT engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorrt as trt

from onnxjit import errors
from onnxjit.providers.interface import Port
from onnxjit.providers.tensorrt_builder import LOGGER, checked
from onnxjit.runtime.cuda import CudaDevice
from onnxjit.runtime.devices import Block, CudaArray, address_of


class _Allocator(trt.IOutputAllocator):  # type: ignore[misc]
    """TensorRT asks for each output's memory once it knows the size, which may depend on data."""

    def __init__(self, device: CudaDevice) -> None:
        trt.IOutputAllocator.__init__(self)
        self._device = device
        self.blocks: dict[str, Block] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.failure = ""

    def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
        try:
            self.blocks[name] = self._device.allocate(size)
        except errors.EPFail as failure:  # TensorRT would print it and go on.
            self.failure = f"no memory for {name!r}: {failure}"
            return 0
        return self.blocks[name].address

    def reallocate_output_async(
        self, name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(name, memory, size, alignment)

    def notify_shape(self, name: str, shape: Sequence[int]) -> None:
        self.shapes[name] = tuple(shape)

    def take(self, port: Port) -> CudaArray:
        shape = self.shapes.pop(port.name)
        if 0 in shape:  # TensorRT need not ask for memory then.
            self.blocks.setdefault(port.name, self._device.allocate(0))
        return CudaArray(self.blocks.pop(port.name), port.dtype, shape)


class Context:
    """For one thread at a time."""

    def __init__(self, plan: bytes, outputs: Sequence[Port], device: CudaDevice) -> None:
        self._device = device
        self._outputs = outputs
        self._allocator = _Allocator(device)
        self._engine = checked(trt.Runtime(LOGGER).deserialize_cuda_engine(plan), "load an engine")
        self._context = checked(self._engine.create_execution_context(), "make a context")
        for port in outputs:
            is_set = self._context.set_output_allocator(port.name, self._allocator)
            checked(is_set, f"bind {port.name!r}")

    def run(self, profile: int, inputs: Mapping[str, Any]) -> list[CudaArray]:
        context, stream = self._context, self._device.stream
        if profile != context.active_optimization_profile:
            checked(context.set_optimization_profile_async(profile, stream), "switch profiles")
        placed = {name: self._placed(name, array) for name, array in inputs.items()}
        for name, array in placed.items():
            checked(context.set_input_shape(name, array.shape), f"set the shape of {name!r}")
            checked(context.set_tensor_address(name, address_of(array)), f"bind {name!r}")
        for port in self._outputs:
            # Without an address, it cannot write where the last run's result still is.
            checked(context.set_tensor_address(port.name, 0), f"unbind {port.name!r}")
        self._allocator.failure = ""
        is_enqueued = context.execute_async_v3(stream)
        # The next run changes the context, which must be idle by then.
        self._device.synchronize()
        if self._allocator.failure:
            raise errors.EPFail(self._allocator.failure)
        checked(is_enqueued, "run")
        return [self._allocator.take(port) for port in self._outputs]

    def _placed(self, name: str, array: Any) -> Any:
        """The engine has the last word on where an input must be."""
        is_on_host = isinstance(array, np.ndarray)
        if self._engine.get_tensor_location(name) == trt.TensorLocation.HOST:
            return np.asarray(array, order="C") if is_on_host else self._device.download(array)
        return self._device.upload(np.asarray(array, order="C")) if is_on_host else array
