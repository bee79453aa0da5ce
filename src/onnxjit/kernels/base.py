"""What every kernel is, and what it is given."""

import copy
from collections.abc import Iterator

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.threads import MOST_THREADS
from onnxjit.tuning.cpu import Split

THREADS = dims.symbol("#threads", 1, MOST_THREADS, guess=2)
CACHED_BYTES = 512 << 10
"""A thread's part of a tensor stays in its cache, up to this size."""

_CYCLES_WORTH_A_THREAD = 4000
_CYCLES_WORTH_STEALING = 60_000
_MOST_TASKS_PER_THREAD = 8


class Kernel:
    """Subclasses are frozen dataclasses, so that equal kernels are compiled once.

    A kernel names its operands by *slot*: their position in the step that launches it.
    """

    def tasks(self) -> Size:
        """How many times to call it, on any threads. See `tasks_for`."""
        return 1

    def scratch_bytes(self) -> Size:
        """How much memory of its own each thread needs."""
        return 0

    def operations(self) -> Size:
        """The multiplications and additions of a contraction done the plain way, for profiles."""
        return 0

    def emit(self, job: Job) -> None:
        raise NotImplementedError


def tasks_for(items: Size, cycles: Size, split: Split | None = None) -> Size:
    """How many tasks to make of independent items that take about `cycles` in all."""
    if split:
        counts: dict[Split, Size] = {
            "one thread": 1,
            "even split": THREADS,
            "fine split": 32 * THREADS,
        }
        return dims.minimum(items, counts[split])
    crew = dims.clamp(cycles // _CYCLES_WORTH_A_THREAD, 1, THREADS)
    most_each = 1 + (_MOST_TASKS_PER_THREAD - 1) * dims.at_most(2, THREADS)
    each = dims.clamp(cycles // (THREADS * _CYCLES_WORTH_STEALING), 1, most_each)
    return dims.minimum(items, crew * each)


def blocks_to_share(blocks: Size, panels: Size) -> Size:
    """At least that many, so that the threads get even shares of the blocks' panels."""
    return dims.round_up(blocks, dims.ceildiv(THREADS, panels - panels % 2 or 1))


class Job:
    """One task of a kernel, while its code is being emitted.

    An operand is two words: a frame word's number, and an amount to add to that word. The
    kernel's slots come first, and then the symbols that it turns out to use.
    """

    def __init__(
        self,
        kernel: Kernel,
        slots: int,
        frame: k.Pointer,
        operands: k.Pointer,
        task: k.Value,
        previous: k.Value,
        scratch: k.Pointer,
    ) -> None:
        self.frame, self.task, self._previous = frame, task, previous
        self.symbols: dict[Symbol, k.Value] = {}
        self._kernel, self._slots, self._operands = kernel, slots, operands
        self._scratch = scratch
        self._buffers: dict[int, k.Pointer] = {}
        self._sizes = k.SizeEvaluator(self._symbol)

    def buffer(self, slot: int, dtype: k.DType) -> k.Pointer:
        if slot not in self._buffers:
            with k.at_entry():
                base = self.frame.pointer_at(self._operands[2 * slot], k.U8)
                self._buffers[slot] = base + self._operands[2 * slot + 1]
        return self._buffers[slot].view(dtype)

    def with_buffer(self, slot: int, start: k.Pointer) -> Job:
        """The same job, but that this operand lies elsewhere."""
        job = copy.copy(self)
        job._buffers = {**self._buffers, slot: start}
        return job

    def argument(self, slot: int) -> k.Value:
        """An operand that is a number, as 64 bits."""
        with k.at_entry():
            return self._operands[2 * slot + 1]

    def size(self, size: Size) -> k.Integer:
        """A size that is the same throughout the step."""
        with k.at_entry():
            return self._sizes(size)

    def scratch(self, dtype: k.DType, byte_offset: Size = 0) -> k.Pointer:
        offset = self.size(byte_offset)
        with k.at_entry():
            return (self._scratch + offset).view(dtype)

    def share(self, items: Size) -> tuple[k.Integer, k.Integer]:
        """This task's part of `range(items)`, as its start and stop."""
        count, tasks = self.size(items), self._kernel.tasks()
        if dims.bounds(tasks)[1] <= 1:
            return 0, count
        return tuple(k.quotient(count * n, self.size(tasks)) for n in (self.task, self.task + 1))  # type: ignore[return-value]

    def latest_item(self, items: Size) -> k.Integer:
        """The last that this thread has done in this step, or -1."""
        stop = self.size(items) * (self._previous + 1)
        return k.quotient(stop, self.size(self._kernel.tasks())) - 1

    def share_of_groups(
        self, groups: Size, items_each: Size
    ) -> Iterator[tuple[k.Integer, k.Integer, k.Value]]:
        """Emit a loop over this task's items: each one's group, its place there, and whether the
        group is new. If not, what this thread prepared for it is still in the scratch memory.
        """
        each = self.size(items_each)
        prepared = k.Variable(
            k.as_value(k.ceildiv(self.latest_item(groups * items_each) + 1, each)) - 1
        )
        for item in k.loop(*self.share(groups * items_each)):
            group = k.quotient(item, each)
            is_new, prepared.value = prepared.value.ne(group), group
            yield group, item - group * each, is_new

    def report(self, slot: int, *values: k.Integer) -> None:
        """Fail the run, once this step is over, with the message in `slot`."""
        with k.when(k.compare_and_swap(self.frame + Frame.STATUS, 0, self.argument(slot))):
            for number, value in enumerate(values):
                self.frame[Frame.REPORTED + number] = value

    def _symbol(self, symbol: Symbol) -> k.Value:
        if symbol not in self.symbols:
            self.symbols[symbol] = self.frame[self._operands[2 * (self._slots + len(self.symbols))]]
        return self.symbols[symbol]


def emit_kernel(kernel: Kernel, slots: int, target: k.Target) -> tuple[k.Routine, list[Symbol]]:
    """The kernel's code, and the symbols that must follow its slots."""
    symbols: list[Symbol] = []

    def body(
        frame: k.Pointer, operands: k.Pointer, task: k.Value, previous: k.Value, scratch: k.Pointer
    ) -> None:
        job = Job(kernel, slots, frame, operands, task, previous, scratch)
        kernel.emit(job)
        symbols.extend(job.symbols)

    words = k.PointerTo(k.I64)
    parameters = words, words, k.I64, k.I64, k.PointerTo(k.U8)
    return k.define(type(kernel).__name__, target, parameters, body), symbols
