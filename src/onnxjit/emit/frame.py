"""The frame, as the code of a program's entry points sees it."""

from collections.abc import Iterable, Sequence

from onnxjit import dims, errors
from onnxjit import jit as k
from onnxjit.dims import Dim, Size, Symbol
from onnxjit.emit import support
from onnxjit.emit.ledger import Ledger
from onnxjit.lower.steps import Buffer, Dense
from onnxjit.runtime.frame import MOST_REPORTED, Frame, Status
from onnxjit.runtime.program import Port
from onnxjit.tensor.scope import Check


class _CheckedSizes(k.SizeEvaluator):
    overflowed: k.Value

    def add(self, left: k.Integer, right: k.Integer) -> k.Integer:
        return self._checked("add", left, right)

    def multiply(self, left: k.Integer, right: k.Integer) -> k.Integer:
        return self._checked("mul", left, right)

    def _checked(self, name: str, left: k.Integer, right: k.Integer) -> k.Value:
        result, overflowed = k.with_overflow(name, left, right)
        self.overflowed |= overflowed
        return result


class FrameCode:
    def __init__(
        self,
        ledger: Ledger,
        words: k.Pointer,
        scratch_share: k.Integer = 0,
        stream: k.Pointer | None = None,
    ) -> None:
        self.ledger, self.words = ledger, words
        self.scratch_share = scratch_share
        """Where the running thread's part of the scratch memory starts."""
        self.stream = stream
        """The state of the stream that this code is part of."""

    def sizes(self, sizes: Iterable[Size]) -> list[k.Integer]:
        """Evaluate sizes with the symbols' present values, and fail if one overflows."""
        evaluator = _CheckedSizes(self._symbol)
        evaluator.overflowed = k.literal(False, k.BOOL)
        values = list(map(evaluator, sizes))
        with k.when(evaluator.overflowed):
            support.fail(self.words, Status.OUT_OF_MEMORY)
        return values

    def size_words(self, sizes: Iterable[Size]) -> dict[Size, int]:
        """Put sizes into new frame words, and say which."""
        words = {size: self.ledger.new_words(1) for size in dict.fromkeys(sizes)}
        for word, value in zip(words.values(), self.sizes(words), strict=True):
            self.words[word] = k.larger(value, 0)
        return words

    def set_symbols(self, pairs: Iterable[tuple[Size, k.Integer]], among: Sequence[Symbol]) -> None:
        for size, value in pairs:
            if isinstance(size, Symbol) and size in among:
                self.words[self.ledger.symbol_word(size)] = value

    def address(self, buffer: Buffer, dtype: k.DType = k.U8) -> k.Pointer:
        word, offset = self.ledger.address(buffer)
        return (self.words.pointer_at(word, k.U8) + offset).view(dtype)

    def set_address(self, buffer: Buffer, address: k.Pointer) -> None:
        self.words.set_pointer(self.ledger.buffer_word(buffer), address)

    def table(self, numbers: Sequence[int]) -> k.Pointer:
        return self.words.pointer_at(Frame.DATA, k.U8) + self.ledger.add_table(numbers)

    def write_port(self, port: Port, array: Dense) -> None:
        self.words.set_pointer(port.word, self.address(array.buffer))
        for axis, size in enumerate(self.sizes(array.shape)):
            self.words[port.word + 1 + axis] = size

    def read_port(self, port: Port, array: Dense, defines: Sequence[Symbol]) -> list[k.Value]:
        """Take the array's address, and its sizes for the symbols among them."""
        self.set_address(array.buffer, self.words.pointer_at(port.word, k.U8))
        actual = [self.words[port.word + 1 + axis] for axis in range(port.rank)]
        self.set_symbols(reversed(list(zip(array.shape, actual, strict=True))), defines)
        return actual

    def reserve(self, cell: int, size: k.Integer, kept: k.Integer = 0) -> k.Pointer:
        k.call(support.RESERVE, self.words, self.words + cell, size, kept)
        support.stop_if_failed(self.words)
        return self.words.pointer_at(cell, k.U8)

    def check(self, checks: Sequence[Check]) -> None:
        """A failed check comes before an overflow, which it may well explain."""
        evaluator = _CheckedSizes(self._symbol)
        evaluator.overflowed = k.literal(False, k.BOOL)
        unchecked = k.SizeEvaluator(self._symbol)
        for check in checks:
            values = [unchecked(part) for part in check.message if isinstance(part, Dim)]
            with k.when(k.as_value(evaluator(check.condition)).eq(0)):
                self.fail(self.ledger.status(check.message, check.error), values)
        with k.when(evaluator.overflowed):
            support.fail(self.words, Status.OUT_OF_MEMORY)

    def check_shape(
        self,
        actual: Sequence[k.Integer],
        expected: dims.Shape,
        what: str,
        error: type[errors.Error],
        *,
        assumed: bool = False,
    ) -> None:
        """With `assumed`, a wrong size that is a symbol fails a guard, and is no error."""
        reported = dims.symbol("#reported")
        for axis, (size, wanted) in enumerate(zip(actual, self.sizes(expected), strict=True)):
            least = dims.bounds(expected[axis])[0]
            with k.when(k.as_value(size).ne(wanted) | (size < least) | (size > dims.LARGEST_SIZE)):
                message = f"{what} has size ", reported, f" on axis {axis}, but expected ", reported
                self.fail(
                    self.ledger.status(
                        message, None if assumed and isinstance(expected[axis], Dim) else error
                    ),
                    [size, k.smaller(wanted, dims.LARGEST_SIZE)],
                )

    def fail(self, status: int, values: Sequence[k.Integer]) -> None:
        if self.stream is not None:  # of two streams that fail, only the first reports
            with k.when(~k.compare_and_swap(self.words + Frame.STATUS, 0, status)):
                k.leave()
        for number, value in enumerate(values[:MOST_REPORTED]):
            self.words[Frame.REPORTED + number] = value
        support.fail(self.words, status)

    def _symbol(self, symbol: Symbol) -> k.Value:
        return self.words[self.ledger.symbol_word(symbol)]
