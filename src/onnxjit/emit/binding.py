"""The builtin function through which Python runs a program.

It takes a dict of arrays, and returns a list of new arrays; or None if the feed is not exactly
what the program takes; or False if its frame is in use; or, after a failure, the bytes of the
frame's status and reported values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import jit as k
from onnxjit.emit.pool import WORDS
from onnxjit.runtime.frame import MOST_REPORTED, Binding, Frame, Slot, Status

_CONTIGUOUS_AND_ALIGNED = 0x0101
_DATA, _RANK, _SIZES, _DTYPE, _FLAGS = 0, 1, 2, 5, 6
"""The words of a NumPy array that follow its object header."""


def call(target: k.Target) -> k.Routine:
    def body(table: k.Pointer, feed: k.Pointer) -> k.Pointer:
        header_words = object.__basicsize__ // 8
        return _Call((table + header_words).pointer_at(_DATA, k.I64), header_words).run(feed)

    return k.define("call", target, [WORDS, WORDS], body, returns=k.PointerTo(k.U8))


@dataclass
class _Call:
    binding: k.Pointer
    header_words: int

    def __post_init__(self) -> None:
        self.frame = self.binding.pointer_at(Binding.FRAME, k.I64)
        self.inputs, self.outputs = self.binding[Binding.INPUTS], self.binding[Binding.OUTPUTS]

    def run(self, feed: k.Pointer) -> k.Pointer:
        with k.when(self.frame[Frame.BUSY].ne(0)):  # the GIL guards this word
            k.leave(k.call_for_pointer("PyBool_FromLong", 0))
        self._read_inputs(feed)
        self.frame[Frame.BUSY], self.frame[Frame.STATUS] = 1, 0
        # The feed may change once other threads run.
        for _, slot in self._slots(0, self.inputs):
            k.call("Py_IncRef", slot.pointer_at(Slot.HELD, k.U8))
        results = k.call_for_pointer("PyList_New", self.outputs)
        self._check_allocated(results)
        self._enter(Binding.PREPARE)
        self._make_outputs(results, late=False)
        thread = k.call_for_pointer("PyEval_SaveThread")
        self._enter(Binding.EXECUTE)
        k.call("PyEval_RestoreThread", thread)
        self._make_outputs(results, late=True)
        for _, slot in self._slots(0, self.inputs):
            k.call("Py_DecRef", slot.pointer_at(Slot.HELD, k.U8))
        self.frame[Frame.BUSY] = 0
        with k.when(~self._all_is_well()):
            report = k.call_for_pointer(
                "PyBytes_FromStringAndSize", self.frame, 8 + 8 * MOST_REPORTED
            )
            k.call("Py_DecRef", results)
            k.leave(report)
        return results

    def _read_inputs(self, feed: k.Pointer) -> None:
        self._decline_unless(self._has_type(feed, Binding.DICT_TYPE))
        self._decline_unless(k.call_for(k.I64, "PyDict_Size", feed).eq(self.inputs))
        for _, slot in self._slots(0, self.inputs):
            array = k.call_for_pointer("PyDict_GetItem", feed, slot.pointer_at(Slot.NAME, k.U8))
            self._decline_unless(array.address.ne(0))
            self._decline_unless(self._has_type(array, Binding.ARRAY_TYPE))
            fields = array.view(k.I64) + self.header_words
            rank, flags = ((fields + word).view(k.I32)[0].to(k.I64) for word in (_RANK, _FLAGS))
            is_plain = (flags & _CONTIGUOUS_AND_ALIGNED).eq(_CONTIGUOUS_AND_ALIGNED)
            self._decline_unless(is_plain & rank.eq(slot[Slot.RANK]))
            with k.when(fields[_DTYPE].ne(slot[Slot.DTYPE])):  # an unpickled dtype is a copy
                dtypes = fields.pointer_at(_DTYPE, k.U8), slot.pointer_at(Slot.DTYPE, k.U8)
                are_equal = self.binding.pointer_at(Binding.EQUAL_DTYPES, k.U8)
                self._decline_unless(k.call_for(k.U8, are_equal, *dtypes).ne(0))
            port = self.frame + slot[Slot.PORT]
            port[0] = fields[_DATA]
            for axis in k.loop(rank):
                port[1 + axis] = fields.pointer_at(_SIZES, k.I64)[axis]
            slot.set_pointer(Slot.HELD, array)

    def _make_outputs(self, results: k.Pointer, *, late: bool) -> None:
        for number, slot in self._slots(self.inputs, self.outputs):
            item_bytes = slot[Slot.LATE_ITEM_BYTES]
            with k.when(self._all_is_well() & (item_bytes > 0).eq(late)):
                port = self.frame + slot[Slot.PORT]
                array = self._new_array(
                    slot.pointer_at(Slot.DTYPE, k.U8), slot[Slot.RANK], port + 1
                )
                self._check_allocated(array)
                with k.when(self._all_is_well()):
                    k.call_for(k.I32, "PyList_SetItem", results, number, array)
                    data = array.pointer_at(self.header_words + _DATA, k.U8)
                    if late:
                        size = k.Variable(item_bytes)
                        for axis in k.loop(slot[Slot.RANK]):
                            size.value *= port[1 + axis]
                        k.copy_bytes(data, port.pointer_at(0, k.U8), size.value)
                    else:
                        port.set_pointer(0, data)

    def _new_array(self, dtype: k.Pointer, rank: k.Value, sizes: k.Pointer) -> k.Pointer:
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

    def _has_type(self, item: k.Pointer, kind: Binding) -> k.Value:
        return item.view(k.I64)[self.header_words - 1].eq(self.binding[kind])

    def _check_allocated(self, item: k.Pointer) -> None:
        with k.when(item.address.eq(0)):
            k.call("PyErr_Clear")
            self.frame[Frame.STATUS] = Status.OUT_OF_MEMORY

    def _decline_unless(self, condition: k.Value) -> None:
        with k.when(~condition):
            none = self.binding.pointer_at(Binding.NONE, k.U8)
            k.call("Py_IncRef", none)
            k.leave(none)
