"""`IOBinding`: inputs and outputs that are named once, for many runs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.values import ElementType, OrtValue, require_cpu, value_at

if TYPE_CHECKING:
    from onnxjit.runtime.program_set import Rerun
    from onnxjit.session import InferenceSession


class IOBinding:
    """What is bound is not copied: a run sees what the caller has written there since."""

    def __init__(self, session: InferenceSession) -> None:
        self._signature = session._programs.signature
        self.feed: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue] = {}
        """In the order in which they were bound."""
        self.buffers: dict[str, NDArray[Any]] = {}
        """The caller's own memory, for some of the outputs."""
        self.rerun: Rerun | None = None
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
        require_cpu(device_type)
        self.bind_ortvalue_input(name, value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.output_position(name)
        self.buffers[name] = ortvalue.numpy()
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
        require_cpu(device_type)
        if buffer_ptr is None:
            self._signature.output_position(name)
            self.buffers.pop(name, None)
            self.outputs[name] = OrtValue(None)
            self._forget_runs()
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, value_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self.outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(value.content) for value in self.outputs.values()]

    def clear_binding_inputs(self) -> None:
        self.feed.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.buffers.clear()
        self._forget_runs()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """There is no device to wait for."""

    def output_names(self) -> list[str]:
        if not self.outputs:
            raise errors.InvalidArgument("At least one output should be requested: bind one.")
        return list(self.outputs)

    def _forget_runs(self) -> None:
        self.rerun, self.has_run = None, False
