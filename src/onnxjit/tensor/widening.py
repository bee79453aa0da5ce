"""Removing the types that CPUs do not compute in, such as float16 and int4."""

from collections.abc import Sequence
from dataclasses import replace

from onnxjit.tensor import minifloats
from onnxjit.tensor.control import Compound, HostCall, Result, TensorType
from onnxjit.tensor.core import Constant, Parameter, Tensor, constant, node, parameter
from onnxjit.tensor.dtypes import F16, F32, OBJECT, U16, DType, computed, is_float
from onnxjit.tensor.indexing import Gather
from onnxjit.tensor.movement import Movement
from onnxjit.tensor.pointwise import Pointwise, bitcast, cast
from onnxjit.tensor.precision import Demote
from onnxjit.tensor.scope import Block, nested_scope
from onnxjit.tensor.traversal import rewrite, walk_block

_MOST_GROWN_ELEMENTS = 4096
"""Larger float constants stay narrow, and are decoded where they are used."""


def widen(block: Block, *, converts_halves: bool = False) -> Block:
    """The same model with each narrow tensor held in its `computed` type.

    Narrow parameters and results become their bits. Only an explicit cast rounds. A host step
    keeps its types, between bitcasts that merely rename its operands' and results' bytes.
    `converts_halves` says that the CPU has instructions for converting float16.
    """
    if not any(map(is_narrow, _dtypes_in(block))):
        return block
    with nested_scope():
        inputs = {
            old: parameter(old.op.name, old.shape, minifloats.storage(old.dtype))
            for old in block.parameters
            if isinstance(old.op, Parameter) and is_narrow(old.dtype)
        }
        widening = _Widening(inputs, converts_halves)
        wide = rewrite(block, widening.rule)
        pairs = zip(wide.results, block.results, strict=True)
        results = tuple(widening.stored(new, old.dtype) for new, old in pairs)
    parameters = tuple(inputs.get(old, old) for old in block.parameters)
    return replace(wide, parameters=parameters, results=results)


def is_narrow(dtype: DType) -> bool:
    return dtype not in (OBJECT, computed(dtype))


class _Widening:
    def __init__(self, inputs: dict[Tensor, Tensor], converts_halves: bool) -> None:
        self._inputs, self._in_hardware = inputs, (F16,) if converts_halves else ()
        self._bits: dict[tuple[Tensor, DType], Tensor] = {}
        """What each decoded tensor was decoded from."""

    def rule(self, tensor: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        op, dtype = tensor.op, tensor.dtype
        if isinstance(op, Compound):
            return self._compound(op, tensor, sources)
        if isinstance(op, Pointwise) and op.name == "bitcast":
            bits = self.stored(sources[0], tensor.sources[0].dtype)
            return self._decoded(bits, dtype) if is_narrow(dtype) else bitcast(bits, dtype)
        if isinstance(op, Pointwise) and op.name == "cast":
            if isinstance(op, Demote):
                return sources[0]
            if dtype in self._in_hardware and sources[0].dtype == F32:
                return self._decoded(self.stored(sources[0], dtype), dtype)
            return (minifloats.round_to if is_narrow(dtype) else cast)(sources[0], dtype)
        return self._narrow(tensor, sources) if is_narrow(dtype) else None

    def stored(self, wide: Tensor, dtype: DType) -> Tensor:
        """The form in memory of a tensor whose type was `dtype`."""
        if not is_narrow(dtype):
            return wide
        bits = self._bits.get((wide, dtype))
        if bits is None and dtype in self._in_hardware:
            return node(Pointwise("to_half"), [wide], wide.shape, U16)
        return minifloats.encode(wide, dtype) if bits is None else bits

    def _decoded(self, bits: Tensor, dtype: DType) -> Tensor:
        bits = bitcast(bits, minifloats.storage(dtype))
        if dtype in self._in_hardware:
            wide = node(Pointwise("from_half"), [bits], bits.shape, F32)
        else:
            wide = minifloats.decode(bits, dtype)
        self._bits[wide, dtype] = bits
        return wide

    def _narrow(self, tensor: Tensor, sources: Sequence[Tensor]) -> Tensor:
        op, shape, dtype = tensor.op, tensor.shape, tensor.dtype
        match op:
            case Parameter() if tensor in self._inputs:
                return self._decoded(self._inputs[tensor], dtype)
            case Constant(array) if is_float(dtype) and array.size > _MOST_GROWN_ELEMENTS:
                return self._decoded(constant(array.view(minifloats.storage(dtype))), dtype)
            case Constant(array):
                return constant(array.astype(computed(dtype)))
            case Result() if isinstance(sources[0].op, HostCall):
                return self._decoded(node(op, sources, shape, dtype), dtype)
            case Movement() | Gather() if self._are_decoded(sources, tensor):
                # Moving the bits decodes only the rows of a table that are read.
                pairs = zip(sources, tensor.sources, strict=True)
                bits = [self.stored(new, old.dtype) for new, old in pairs]
                return self._decoded(node(op, bits, shape, bits[0].dtype), dtype)
        return node(op, sources, shape, computed(dtype))

    def _are_decoded(self, sources: Sequence[Tensor], tensor: Tensor) -> bool:
        pairs = zip(sources, tensor.sources, strict=True)
        return all((new, old.dtype) in self._bits for new, old in pairs if is_narrow(old.dtype))

    def _compound(self, op: Compound, tensor: Tensor, sources: Sequence[Tensor]) -> Tensor:
        if isinstance(op, HostCall):
            pairs = zip(sources, tensor.sources, strict=True)
            operands = [bitcast(self.stored(new, old.dtype), old.dtype) for new, old in pairs]
            return node(op, operands, tensor.shape, tensor.dtype)
        types = tuple(TensorType(s, computed(t) if is_narrow(t) else t) for s, t in op.types)
        widened = replace(op, types=types).with_blocks(lambda inner: rewrite(inner, self.rule))
        return node(widened, sources, tensor.shape, tensor.dtype)


def _dtypes_in(block: Block) -> set[DType]:
    tensors = walk_block(block)
    dtypes = {tensor.dtype for tensor in tensors}

    def visit(inner: Block) -> Block:
        dtypes.update(_dtypes_in(inner))
        return inner

    for tensor in tensors:
        tensor.op.with_blocks(visit)
    return dtypes
