"""The backend interface of the ONNX standard."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from onnxjit import errors
from onnxjit.environment import CUDA_PROVIDER, get_available_providers
from onnxjit.ops.registry import NEWEST_OPSETS
from onnxjit.options import SessionOptions
from onnxjit.session import InferenceSession


class PreparedModel(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are given by name or in order; an array alone is the first."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            args = (*self.session.get_inputs(), *self.session.get_overridable_initializers())
            if len(values) > len(args):
                raise errors.InvalidArgument(f"expected {len(args)} inputs, got {len(values)}")
            inputs = {arg.name: value for arg, value in zip(args, values, strict=False)}
        names = [arg.name for arg in self.session.get_outputs()]
        return base.namedtupledict("Outputs", names)(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and CUDA_PROVIDER in get_available_providers())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`model` is a `ModelProto`, bytes or a path. Keywords set `SessionOptions`."""
        if not cls.supports_device(device):
            raise errors.InvalidArgument(f"the device {device!r} is not available")
        kind, _, number = device.partition(":")
        providers = [(CUDA_PROVIDER, {"device_id": number or 0})] if kind == "CUDA" else None
        settings = {key: value for key, value in kwargs.items() if hasattr(SessionOptions, key)}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return PreparedModel(InferenceSession(source, SessionOptions(**settings), providers))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` gives the version of the node's domain."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, array) for name, array in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", NEWEST_OPSETS.get(node.domain, 1))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)


def _describe(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = run = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
