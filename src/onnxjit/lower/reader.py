"""Spelling out a tensor's element as an expression, down to the tensors that are in memory."""

from collections.abc import Container, Mapping, Sequence

import numpy as np

from onnxjit import dims
from onnxjit.dims import Index, Size, Symbol
from onnxjit.fuse.reads import fold_index, fold_loops, source_indices
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Kernel
from onnxjit.lower.placement import Placement, Weights, machine_dtype, weight_buffer
from onnxjit.lower.steps import Buffer, Immediate, IndexMessage, Launch, Operand
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.core import Sizes
from onnxjit.tensor.indexing import Bounded, Gather
from onnxjit.tensor.movement import Concat, Iota, Pad, View
from onnxjit.tensor.pointwise import LookUp, Pointwise
from onnxjit.tensor.reduction import Reduce

Loops = tuple[Symbol, ...]


class Reader:
    """Gathers the operands of one kernel while its expressions are built."""

    def __init__(
        self, placements: Mapping[Tensor, Placement], fixed: Container[Tensor], weights: Weights
    ) -> None:
        self.given: dict[Tensor, E.Expr] = {}
        """Tensors that the kernel provides. Fusion has checked that each is read at one index."""
        self._placements, self._fixed, self._weights = placements, fixed, weights
        self._slots: dict[Operand, int] = {}
        self._origins: dict[str, None] = {}
        self._gathered: dict[E.Expr, Symbol] = {}
        self._gathered_bytes: dict[int, Size] = {}
        self._known: dict[tuple[Tensor, Index], E.Expr] = {}

    def slot(self, operand: Operand) -> int:
        return self._slots.setdefault(operand, len(self._slots))

    def operand(self, slot: int) -> Operand:
        return list(self._slots)[slot]

    def buffer(self, slot: int) -> Buffer:
        operand = self.operand(slot)
        assert isinstance(operand, Buffer)
        return operand

    def credit(self, tensor: Tensor) -> None:
        self._origins[tensor.origin] = None

    def launch(self, kernel: Kernel) -> Launch:
        origins = tuple(filter(None, self._origins))
        return Launch(kernel, tuple(self._slots), origins, gathered_bytes=self._gathered_bytes)

    def load(self, tensor: Tensor, placement: Placement, index: Index) -> E.Load:
        return E.Load(
            machine_dtype(tensor.dtype), self.slot(placement.buffer), placement.offset(index)
        )

    def store(self, placement: Placement, index: Index, value: E.Expr) -> E.Store:
        return E.Store(self.slot(placement.buffer), placement.offset(index), value)

    def read(self, tensor: Tensor, index: Index, loops: Loops = ()) -> E.Expr:
        """`loops` are those around the expression; only reductions need to know them."""
        while isinstance(tensor.op, View) and tensor not in self._placements:
            index, tensor = tensor.op.source_index(tensor, index), tensor.sources[0]
        if (tensor, index) not in self._known:
            self._known[tensor, index] = self._read(tensor, index, loops)
        return self._known[tensor, index]

    def _read(self, tensor: Tensor, index: Index, loops: Loops) -> E.Expr:
        if tensor in self._placements:
            return self.load(tensor, self._placements[tensor], index)
        if tensor in self._fixed:
            placement = self._weights.place(tensor)
            if tensor.size == 1 and placement.buffer.contents is not None:
                return self._number(placement.buffer.contents)
            return self.load(tensor, placement, index)
        value = self.given.get(tensor) or self._compute(tensor, index, loops)
        self.credit(tensor)
        return value

    def _compute(self, tensor: Tensor, index: Index, loops: Loops) -> E.Expr:
        op, dtype = tensor.op, machine_dtype(tensor.dtype)
        match op:
            case Iota():
                return E.Position(index[0])
            case Sizes():
                position = dims.flatten_index(index, tensor.shape)
                choices = [E.Apply(dtype, "cast", (E.Position(size),)) for size in op.elements]
                return _first_of(choices, [number - position for number in range(len(choices))])
            case Reduce():
                inner = fold_loops(tensor, index, loops)
                around = tuple(dict.fromkeys((*loops, *inner)))
                body = self.read(tensor.sources[0], fold_index(tensor, index, inner), around)
                return E.Fold(dtype, op.name, inner, body)
            case Gather():
                return self._gather(tensor, index, loops)
        indices = source_indices(tensor, index)
        operands = [self.read(s, at, loops) for s, at in zip(tensor.sources, indices, strict=True)]
        match op:
            case LookUp():
                table = weight_buffer(np.frombuffer(op.table, dtype))
                return E.Tabulated(dtype, op.name, tuple(operands), self.slot(table))
            case Pointwise():
                return E.Apply(dtype, op.name, tuple(operands))
            case Bounded():
                return E.Checked(operands[0], op.limit, self.slot(IndexMessage(op.origin)))
            case Pad():
                return _choose(margins(indices[0], tensor.sources[0].shape), *operands)
            case Concat():
                pieces = zip(tensor.sources, indices, strict=True)
                return _first_of(operands, [s.shape[op.axis] - 1 - at[op.axis] for s, at in pieces])
        raise AssertionError(f"{tensor} was never stored")

    def _gather(self, tensor: Tensor, index: Index, loops: Loops) -> E.Expr:
        data, *index_tensors = tensor.sources
        places = source_indices(tensor, index)[1:]
        values = [self.read(t, at, loops) for t, at in zip(index_tensors, places, strict=True)]
        for value in values:
            self._gathered.setdefault(value, dims.symbol(f"#g{len(self._gathered)}"))
        symbols = [self._gathered[value] for value in values]
        body = self.read(data, source_indices(tensor, index, symbols)[0], loops)
        for load in E.loads(body):
            if not load.symbols.isdisjoint(symbols):
                self._gathered_bytes[load.slot] = tensor.size * load.dtype.itemsize
        for symbol, value in dict(zip(symbols, values, strict=True)).items():
            body = E.Let(body.dtype, symbol, value, body)
        return body

    def _number(self, array: Array) -> E.Expr:
        """Scales and zero points differ from layer to layer, so they are not baked into code."""
        dtype, bits = machine_dtype(array.dtype), array.tobytes()
        value = array.reshape(1).view(dtype).item()
        if (
            dtype.kind == "b"
            or (dtype.kind != "f" and dtype.itemsize > 1)
            or value in (0, 0.5, 1, -1, 2)
        ):
            return E.Literal(dtype, bits)
        return E.Argument(
            dtype, self.slot(Immediate(int.from_bytes(bits.ljust(8, b"\0"), "little", signed=True)))
        )


def margins(index: Sequence[Size], shape: Sequence[Size]) -> tuple[Size, ...]:
    """What must not be negative for `index` to lie in `shape`, leaving out what is proven."""
    all_margins = (m for entry, n in zip(index, shape, strict=True) for m in (entry, n - 1 - entry))
    return tuple(margin for margin in all_margins if not dims.is_nonnegative(margin))


def _choose(margins: Sequence[Size], inside: E.Expr, outside: E.Expr) -> E.Expr:
    margins = [margin for margin in margins if not dims.is_nonnegative(margin)]
    if any(dims.is_nonnegative(-1 - margin) for margin in margins):
        return outside
    return E.Choose(inside.dtype, tuple(margins), inside, outside) if margins else inside


def _first_of(choices: Sequence[E.Expr], margins: Sequence[Size]) -> E.Expr:
    """The first choice whose margin is not negative, or else the last."""
    result = choices[-1]
    for choice, margin in reversed(list(zip(choices, margins, strict=True))[:-1]):
        result = _choose([margin], choice, result)
    return result
