"""`IOBinding`: inputs and outputs that are named once, for many runs."""

from __future__ import annotations  # so that `inspect.signature` needs no further import

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnxjit import errors
from onnxjit.runtime.devices import AnyArray, CudaArray, gpu_named
from onnxjit.runtime.values import ElementType, OrtValue, value_at

if TYPE_CHECKING:
    from onnxjit.runtime.cuda import CudaDevice
    from onnxjit.runtime.program_set import BoundRun
    from onnxjit.session import InferenceSession


class IOBinding:
    """What is bound is not copied: a run sees what the caller has written there since."""

    def __init__(self, session: InferenceSession) -> None:
        self._signature = session._programs.signature
        self.feed: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue] = {}
        """In the order in which they were bound."""
        self.buffers: dict[str, AnyArray] = {}
        """The caller's own memory, for some of the outputs."""
        self.gpus: dict[str, CudaDevice] = {}
        """For the others that are to lie on a GPU."""
        self.rerun: BoundRun | None = None
        self.has_run = False
        """Both hold until anything is bound."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._signature.input_named(name)
        self.feed[name] = arr_on_cpu
        self._forget_runs()

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.content)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        gpu = gpu_named(device_type, device_id)
        self.bind_ortvalue_input(name, value_at(buffer_ptr, element_type, shape, gpu))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.output_position(name)
        self.buffers[name] = ortvalue.tensor
        self.gpus.pop(name, None)
        self._forget_runs()
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run makes a new array."""
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._signature.output_position(name)
            self.buffers.pop(name, None)
            self.gpus.pop(name, None)
            if gpu is not None:
                self.gpus[name] = gpu
            self.outputs[name] = OrtValue(None)
            self._forget_runs()
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, value_at(buffer_ptr, element_type, shape, gpu))

    def get_outputs(self) -> list[OrtValue]:
        return list(self.outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy() if isinstance(value.content, CudaArray) else copy.deepcopy(value.content)
            for value in self.outputs.values()
        ]

    def clear_binding_inputs(self) -> None:
        self.feed.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.buffers.clear()
        self.gpus.clear()
        self._forget_runs()

    def synchronize_inputs(self) -> None:
        """Wait for all streams of the GPUs that hold inputs."""
        for device in {x.block.device for x in self.feed.values() if isinstance(x, CudaArray)}:
            device.synchronize_all_streams()

    def synchronize_outputs(self) -> None:
        """A run has finished its outputs when it returns."""

    def output_names(self) -> list[str]:
        if not self.outputs:
            raise errors.InvalidArgument("At least one output should be requested: bind one.")
        return list(self.outputs)

    def _forget_runs(self) -> None:
        self.rerun, self.has_run = None, False
