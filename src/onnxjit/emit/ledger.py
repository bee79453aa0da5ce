"""Everything about a program but its code: frame words, data, messages and tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnxjit import dims, errors
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.emit.deputies import Layout
from onnxjit.kernels.base import THREADS, Kernel, emit_kernel
from onnxjit.lower import steps as S
from onnxjit.plan.arena import ALIGNMENT
from onnxjit.runtime import memory
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.program import HostStep, KernelStep, Message, Port
from onnxjit.tensor import Array
from onnxjit.tensor.indexing import out_of_range

_REPORTED = dims.symbol("#reported")


class Ledger:
    def __init__(self, target: k.Target, *, counts_work: bool, parallel: bool) -> None:
        self.target = target
        self.parallel = parallel
        """Whether independent branches overlap. Independent loops always do."""
        self.counts_work = counts_work
        """Whether the program works out each step's operations and bytes, for profiles."""
        self.frame_words = int(Frame.END)
        self.cells = [int(Frame.SCRATCH), int(Frame.DEPUTIES)]
        self.messages: list[Message] = []
        self.host_steps: list[HostStep] = []
        self.kernel_steps: list[KernelStep] = []
        self.routines: dict[int, k.Routine] = {}
        """By the frame word that holds each one's address."""
        self.buffer_words: dict[S.Buffer, int] = {}
        self._symbol_words: dict[Symbol, int] = {THREADS: Frame.THREADS}
        self._kernels: dict[tuple[Kernel, int], tuple[int, list[Symbol]]] = {}
        self._routine_words: dict[k.Routine, int] = {}
        self._data: list[tuple[int, Array]] = []
        self._data_bytes = 0
        self._weight_offsets: dict[S.Buffer, int] = {}
        self._layout = np.zeros(Layout.SIZE, np.int64)
        self.add_data(self._layout)

    def new_words(self, count: int) -> int:
        self.frame_words += count
        return self.frame_words - count

    def new_cell(self) -> int:
        self.cells.append(self.new_words(2))
        return self.cells[-1]

    def new_port(self, array: S.Dense, *, is_late: bool = False) -> Port:
        return Port(self.new_words(1 + len(array.shape)), array.dtype, len(array.shape), is_late)

    def symbol_word(self, symbol: Symbol) -> int:
        if symbol not in self._symbol_words:
            self._symbol_words[symbol] = self.new_words(1)
        return self._symbol_words[symbol]

    def routine_word(self, routine: k.Routine) -> int:
        if routine not in self._routine_words:
            self._routine_words[routine] = word = self.new_words(1)
            self.routines[word] = routine
        return self._routine_words[routine]

    def buffer_word(self, buffer: S.Buffer) -> int:
        """The word that holds its address. The next is for the arena's use."""
        if buffer not in self.buffer_words:
            self.buffer_words[buffer] = self.new_words(2)
        return self.buffer_words[buffer]

    def address(self, buffer: S.Buffer) -> tuple[int, int]:
        """A frame word, and the bytes to add to it."""
        if buffer.contents is None:
            return self.buffer_word(buffer), 0
        if buffer not in self._weight_offsets:
            self._weight_offsets[buffer] = self.add_data(buffer.contents)
        return Frame.DATA, self._weight_offsets[buffer]

    def status(self, parts: Sequence[str | Size], error: type[errors.Error] | None) -> int:
        """The status that stands for a message, whose run-time sizes will be reported."""
        texts = tuple(str(part) if isinstance(part, str | int) else None for part in parts)
        self.messages.append(Message(texts, error))
        return len(self.messages)

    def step_entry(
        self, launch: S.Launch, tasks_word: int, size_words: Mapping[Size, int]
    ) -> list[int]:
        """A row of the table that `support.RUN_STEPS` reads."""
        key = launch.kernel, len(launch.operands)
        if key not in self._kernels:
            routine, symbols = emit_kernel(*key, self.target)
            self._kernels[key] = self.routine_word(routine), symbols
        word, symbols = self._kernels[key]
        own = {symbol: size_words[size] for symbol, size in launch.stand_ins.items()}
        pairs = list(map(self._operand, launch.operands))
        pairs += ((own.get(symbol) or self.symbol_word(symbol), 0) for symbol in symbols)
        self.kernel_steps.append(KernelStep(self.routines[word].name, launch.origins))
        work = [size_words[size] for size in self.work_of(launch)] or [Frame.ZERO] * 2
        return [word, tasks_word, *work, 2 * len(pairs), *(n for pair in pairs for n in pair)]

    def work_of(self, launch: S.Launch) -> tuple[Size, ...]:
        work = (launch.kernel.operations(), launch.nbytes) if self.counts_work else ()
        return tuple(launch.is_needed * amount for amount in work)

    def add_table(self, numbers: Sequence[int]) -> int:
        return self.add_data(np.array(numbers, np.int64))

    def add_data(self, array: Array) -> int:
        offset = self._data_bytes
        self._data.append((offset, array))
        self._data_bytes += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        return offset

    def join_data(self) -> Array:
        self._layout[:] = self.frame_words, len(self.cells), self.add_table(self.cells)
        data = memory.allocate(self._data_bytes + ALIGNMENT)
        for offset, array in self._data:
            np.copyto(
                data[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape), array
            )
        return data

    def _operand(self, operand: S.Operand) -> tuple[int, int]:
        match operand:
            case S.Immediate():
                return Frame.ZERO, operand.bits
            case S.IndexMessage():
                message = operand.origin, ": ", *out_of_range(_REPORTED, _REPORTED)
                return Frame.ZERO, self.status(message, errors.InvalidArgument)
        return self.address(operand)
