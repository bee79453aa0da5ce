"""The builtin function through which Python runs a program.

It takes a dict of arrays, and perhaps a `Request`. It returns a list of arrays; or None if the feed
is not exactly what the program takes; or False if its frame is in use; or, after a failure, the
bytes of the frame's status and reported values. It raises what a host step or signal handler did.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.emit import interpreter
from onnxjit.emit.pool import WORDS
from onnxjit.jit import float_mode
from onnxjit.runtime.frame import MOST_REPORTED, Binding, Frame, Request, Slot, Status

_CONTIGUOUS_AND_ALIGNED = 0x0101
_HEADER_WORDS = object.__basicsize__ // 8
_DATA, _RANK, _SIZES, _DTYPE, _FLAGS = 0, 1, 2, 5, 6
"""The words of a NumPy array that follow its object header."""


def call(target: k.Target) -> k.Routine:
    """It does not rely on the GIL, which some builds of Python lack."""

    def body(table: k.Pointer, arguments: k.Pointer, count: k.Value) -> k.Pointer:
        binding, feed = _words_of(table), arguments.pointer_at(0, k.I64)
        call = _Call(binding, None)
        call.decline_unless(call.has_type(feed, Binding.DICT_TYPE))
        with k.when(~k.compare_and_swap(call.frame + Frame.BUSY, 0, 1)):
            k.leave(k.call_for_pointer("PyBool_FromLong", 0))
        with call.holding(feed):
            result = k.call_for_pointer(_run(target), binding, arguments, count)
        k.atomic_store(call.frame + Frame.BUSY, 0)
        return result

    return k.define("call", target, [WORDS, WORDS, k.I64], body, returns=k.PointerTo(k.U8))


def _run(target: k.Target) -> k.Routine:
    """The part of a call that has the frame to itself."""

    def body(binding: k.Pointer, arguments: k.Pointer, count: k.Value) -> k.Pointer:
        feed = arguments.pointer_at(0, k.I64)
        with k.when(count > 1):
            k.leave(_Call(binding, _words_of(arguments.pointer_at(1, k.I64))).run(feed))
        return _Call(binding, None).run(feed)

    return k.define("run", target, [WORDS, WORDS, k.I64], body, returns=k.PointerTo(k.U8))


def _words_of(array: k.Pointer) -> k.Pointer:
    return array.pointer_at(_HEADER_WORDS + _DATA, k.I64)


@dataclass
class _Call:
    binding: k.Pointer
    request: k.Pointer | None

    def __post_init__(self) -> None:
        self.frame = self.binding.pointer_at(Binding.FRAME, k.I64)
        self.inputs, self.outputs = self.binding[Binding.INPUTS], self.binding[Binding.OUTPUTS]

    @contextmanager
    def holding(self, feed: k.Pointer) -> Iterator[None]:
        """Other threads may change the feed. What it lacks is held as null."""
        for _, slot in self._slots(0, self.inputs):
            item = k.call_for_pointer("PyObject_GetItem", feed, slot.pointer_at(Slot.NAME, k.U8))
            slot.set_pointer(Slot.HELD, item)
            with k.when(item.address.eq(0)):
                k.call("PyErr_Clear")
        yield
        for _, slot in self._slots(0, self.inputs):
            k.call("Py_DecRef", slot.pointer_at(Slot.HELD, k.U8))

    def run(self, feed: k.Pointer) -> k.Pointer:
        self._read_inputs(feed)
        self.frame[Frame.STATUS] = 0
        results = k.call_for_pointer("PyList_New", self.outputs)
        self._check_allocated(results)
        self._exchange_settings()
        self._enter(Binding.PREPARE)
        self._make_outputs(results, late=False)
        self._execute()
        self._exchange_settings()
        self._make_outputs(results, late=True)
        with k.when(~self._all_is_well()):
            k.call("Py_DecRef", results)
            interpreter.raise_if_python_did(self.frame)
            k.leave(
                k.call_for_pointer("PyBytes_FromStringAndSize", self.frame, 8 + 8 * MOST_REPORTED)
            )
        return results

    def _exchange_settings(self) -> None:
        """The frame has the request's only while it is busy, since other threads share it."""
        if self.request is None:
            return
        for own, wanted in ((Frame.CANCEL, Request.CANCEL), (Frame.PROFILE, Request.PROFILE)):
            self.frame[own], self.request[wanted] = self.request[wanted], self.frame[own]

    def _execute(self) -> None:
        frame = self.frame
        # No clock is read for a run of one step.
        frame[Frame.COUNTDOWN] = 2 * interpreter.is_main_thread(frame).to(k.I64)
        frame[Frame.PERIOD] = 0
        with k.when(frame[Frame.FLUSHES_DENORMALS].ne(0)):
            frame[Frame.ADDED_MODE] = ~float_mode.read() & float_mode.flushing_bits()
        thread = k.call_for_pointer("PyEval_SaveThread")
        interpreter.toggle_flushing(frame)
        self._enter(Binding.EXECUTE)
        interpreter.toggle_flushing(frame)
        k.call("PyEval_RestoreThread", thread)

    def _read_inputs(self, feed: k.Pointer) -> None:
        self.decline_unless(k.call_for(k.I64, "PyDict_Size", feed).eq(self.inputs))
        for _, slot in self._slots(0, self.inputs):
            array = slot.pointer_at(Slot.HELD, k.U8)
            self.decline_unless(array.address.ne(0))
            self.decline_unless(self.has_type(array, Binding.ARRAY_TYPE))
            fields = array.view(k.I64) + _HEADER_WORDS
            rank, flags = ((fields + word).view(k.I32)[0].to(k.I64) for word in (_RANK, _FLAGS))
            is_plain = (flags & _CONTIGUOUS_AND_ALIGNED).eq(_CONTIGUOUS_AND_ALIGNED)
            self.decline_unless(is_plain & rank.eq(slot[Slot.RANK]))
            with k.when(fields[_DTYPE].ne(slot[Slot.DTYPE])):  # an unpickled dtype is a copy
                dtypes = fields.pointer_at(_DTYPE, k.U8), slot.pointer_at(Slot.DTYPE, k.U8)
                are_equal = self.binding.pointer_at(Binding.EQUAL_DTYPES, k.U8)
                self.decline_unless(k.call_for(k.U8, are_equal, *dtypes).ne(0))
            port = self.frame + slot[Slot.PORT]
            port[0] = fields[_DATA]
            for axis in k.loop(rank):
                port[1 + axis] = fields.pointer_at(_SIZES, k.I64)[axis]

    def _make_outputs(self, results: k.Pointer, *, late: bool) -> None:
        offers_fit = None if late else self._offers_fit()
        for number, slot in self._slots(self.inputs, self.outputs):
            item_bytes = slot[Slot.LATE_ITEM_BYTES]
            with k.when(self._all_is_well() & (item_bytes > 0).eq(late)):
                port = self.frame + slot[Slot.PORT]
                array = self._array_for(number, slot, offers_fit)
                self._check_allocated(array)
                with k.when(self._all_is_well()):
                    k.call_for(k.I32, "PyList_SetItem", results, number, array)
                    data = array.pointer_at(_HEADER_WORDS + _DATA, k.U8)
                    if late:
                        size = k.Variable(item_bytes)
                        for axis in k.loop(slot[Slot.RANK]):
                            size.value *= port[1 + axis]
                        k.copy_bytes(data, port.pointer_at(0, k.U8), size.value)
                    else:
                        port.set_pointer(0, data)

    def _offers_fit(self) -> k.Value | None:
        if self.request is None:
            return None
        fit = k.Variable(True)
        for number, slot in self._slots(self.inputs, self.outputs):
            array, _ = self._offer(number)
            with k.when(array.address.ne(0)):
                sizes = array.pointer_at(_HEADER_WORDS + _SIZES, k.I64)
                for axis in k.loop(slot[Slot.RANK]):
                    fit.value &= sizes[axis].eq(self.frame[slot[Slot.PORT] + 1 + axis])
        return fit.value

    def _offer(self, number: k.Integer) -> tuple[k.Pointer, k.Value]:
        assert self.request is not None
        offer = self.request + (Request.OFFERS + 2 * number)
        return offer.pointer_at(0, k.I64), offer[1].ne(0)

    def _array_for(
        self, number: k.Integer, slot: k.Pointer, offers_fit: k.Value | None
    ) -> k.Pointer:
        if offers_fit is None:
            return self._new_array(slot)
        offered, is_direct = self._offer(number)
        for is_taken in k.both_ways(offers_fit & is_direct):
            if is_taken:
                k.call("Py_IncRef", offered)
            slot.set_pointer(Slot.HELD, offered if is_taken else self._new_array(slot))
        return slot.pointer_at(Slot.HELD, k.U8)

    def _new_array(self, slot: k.Pointer) -> k.Pointer:
        dtype, rank = slot.pointer_at(Slot.DTYPE, k.U8), slot[Slot.RANK]
        sizes = self.frame + (slot[Slot.PORT] + 1)
        k.call("Py_IncRef", dtype)  # NumPy takes this reference over
        new, kind = (
            self.binding.pointer_at(n, k.U8) for n in (Binding.NEW_ARRAY, Binding.ARRAY_TYPE)
        )
        no_flags, nothing = k.literal(0, k.I32), k.null()
        arguments = kind, dtype, rank.to(k.I32), sizes, nothing, nothing, no_flags, nothing
        return k.call_for_pointer(new, *arguments)

    def _slots(self, first: k.Integer, count: k.Value) -> Iterator[tuple[k.Integer, k.Pointer]]:
        for number in k.loop(count):
            yield number, self.binding + (Binding.SLOTS + (first + number) * Slot.SIZE)

    def _enter(self, entry_point: Binding) -> None:
        with k.when(self._all_is_well()):
            k.call(self.binding.pointer_at(entry_point, k.U8), self.frame)

    def _all_is_well(self) -> k.Value:
        return self.frame[Frame.STATUS].eq(0)

    def has_type(self, item: k.Pointer, kind: Binding) -> k.Value:
        return item.view(k.I64)[_HEADER_WORDS - 1].eq(self.binding[kind])

    def _check_allocated(self, item: k.Pointer) -> None:
        with k.when(item.address.eq(0)):
            k.call("PyErr_Clear")
            self.frame[Frame.STATUS] = Status.OUT_OF_MEMORY

    def decline_unless(self, condition: k.Value) -> None:
        with k.when(~condition):
            none = self.binding.pointer_at(Binding.NONE, k.U8)
            k.call("Py_IncRef", none)
            k.leave(none)
