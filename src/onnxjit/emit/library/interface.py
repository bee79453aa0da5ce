"""A model's inputs and outputs as C sees them, and why a model may have no C library."""

from dataclasses import dataclass

import onnx

from onnxjit import errors
from onnxjit.runtime.program import Ending, Port, Program
from onnxjit.runtime.signature import DeclaredShape, NodeArg, Signature

_WITHOUT_ZIPMAP = (
    " To get a classifier's probabilities as a tensor, export it without ZipMap: pass"
    " options={'zipmap': False} to skl2onnx, or zipmap=False to onnxmltools."
)


@dataclass(frozen=True)
class Argument:
    name: str
    port: Port
    shape: DeclaredShape

    @property
    def type(self) -> int:
        """ONNX's number for the type of its elements."""
        return int(onnx.helper.np_dtype_to_tensor_dtype(self.port.dtype))

    @property
    def type_name(self) -> str:
        return C_TYPES[self.type]


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]


C_TYPES = {
    number: f"ONNXJIT_{name}"
    for name, number in onnx.TensorProto.DataType.items()
    if name not in ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")
}


def interface(program: Program, signature: Signature) -> Interface:
    _refuse_python(program, signature)
    inputs = (_argument(signature.feedable[name], port) for name, port in program.inputs.items())
    ports = [program.outputs[position] for position in program.endings if isinstance(position, int)]
    outputs = (_argument(*pair) for pair in zip(signature.outputs, ports, strict=True))
    return Interface(tuple(inputs), tuple(outputs))


def _argument(arg: NodeArg, port: Port) -> Argument:
    declared = arg.declared_shape or ()
    return Argument(arg.name, port, declared if len(declared) == port.rank else (None,) * port.rank)


def _refuse_python(program: Program, signature: Signature) -> None:
    endings = (ending for ending in program.endings if isinstance(ending, Ending))
    origins = dict.fromkeys([*(s.origin for s in program.host_steps), *(e.origin for e in endings)])
    reasons = [f"{origin} runs in Python" for origin in origins]
    reasons += (
        f"{role} {arg.name!r} is a {arg.type}"
        for role, args in (("input", signature.inputs), ("output", signature.outputs))
        for arg in args
        if arg.type and (arg.kind != "tensor" or arg.dtype == object)
    )
    has_objects = any(port.dtype == object for port in program.outputs)
    if not reasons and (has_objects or len(program.endings) != len(signature.outputs)):
        reasons.append("an output is absent, or is not one such tensor")
    if reasons:
        has_zipmap = any(arg.kind == "seq_of_maps" for arg in signature.outputs)
        raise errors.NotImplemented(
            "A C library holds only native code, over tensors of numbers, but "
            f"{'; '.join(reasons)}.{_WITHOUT_ZIPMAP if has_zipmap else ''}"
        )
