"""Moving tensors between C's `onnxjit_tensor` and a program's ports."""

from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.emit import support
from onnxjit.emit.library.interface import Argument
from onnxjit.emit.library.messages import Messages
from onnxjit.runtime.frame import Frame, Status

_TYPE, _RANK = 0, 1
"""The halves of a tensor's first word."""
_SHAPE, _DATA, _TENSOR_WORDS = 1, 2, 3
_CELL_WORDS = 2


def at(tensors: k.Pointer, index: int) -> k.Pointer:
    return tensors + index * _TENSOR_WORDS


def write(tensor: k.Pointer, argument: Argument, shape: k.Pointer, data: k.Pointer) -> None:
    tensor.view(k.I32)[_TYPE], tensor.view(k.I32)[_RANK] = argument.type, argument.port.rank
    tensor.set_pointer(_SHAPE, shape)
    tensor.set_pointer(_DATA, data)


def read_input(frame: k.Pointer, tensor: k.Pointer, argument: Argument, messages: Messages) -> None:
    """Check what the program takes for granted. It checks the sizes itself."""

    def reject(condition: k.Value, *parts: str | k.Value) -> None:
        with k.when(condition):
            for number, value in enumerate(part for part in parts if isinstance(part, k.Value)):
                frame[Frame.REPORTED + number] = value.to(k.I64)
            texts = (part if isinstance(part, str) else None for part in parts)
            support.fail(frame, messages.status(f"input {argument.name!r} has ", *texts))

    port, type, rank = argument.port, tensor.view(k.I32)[_TYPE], tensor.view(k.I32)[_RANK]
    expected = f", but expected {argument.type_name} ({argument.type})"
    reject(type.ne(argument.type), "type ", type, expected)
    reject(rank.ne(port.rank), "rank ", rank, f", but expected {port.rank}")
    if port.rank:
        reject(tensor[_SHAPE].eq(0), "a shape that is NULL")
    has_elements = k.literal(True, k.BOOL)
    for axis in range(port.rank):
        size = frame[port.word + 1 + axis] = tensor.pointer_at(_SHAPE, k.I64)[axis]
        reject(size < 0, "size ", size, f" on axis {axis}")
        has_elements &= size > 0
    reject(has_elements & tensor[_DATA].eq(0), "data that is NULL")
    frame[port.word] = tensor[_DATA]


@dataclass(frozen=True)
class Result:
    """Where a context keeps an output: for each of two turns, a cell and then a shape."""

    output: Argument
    start: int

    def cell(self, turn: k.Integer) -> k.Integer:
        return self.start + turn * (_CELL_WORDS + self.output.port.rank)

    @property
    def end(self) -> int:
        return self.start + 2 * (_CELL_WORDS + self.output.port.rank)

    def allocate(self, frame: k.Pointer, turn: k.Value) -> None:
        """Once its port has its sizes. A late output is already there, and is copied."""
        port, cell = self.output.port, frame + self.cell(turn)
        size, overflowed = k.as_value(port.dtype.itemsize), k.literal(False, k.BOOL)
        for axis in range(port.rank):
            extent = cell[_CELL_WORDS + axis] = frame[port.word + 1 + axis]
            size, overflows = k.with_overflow("mul", size, extent)
            overflowed |= overflows
        with k.when(overflowed):
            support.fail(frame, Status.OUT_OF_MEMORY)
        k.call(support.RESERVE, frame, cell, size, 0)
        support.stop_if_failed(frame)
        if port.is_late:
            k.copy_bytes(cell.pointer_at(0, k.U8), frame.pointer_at(port.word, k.U8), size)
        else:
            frame[port.word] = cell[0]

    def hand_over(self, frame: k.Pointer, turn: k.Value, tensor: k.Pointer) -> None:
        cell = frame + self.cell(turn)
        write(tensor, self.output, cell + _CELL_WORDS, cell.pointer_at(0, k.U8))
