"""The state of one run at a time: a frame, and the builtin function that runs on it."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]
from numpy.typing import NDArray

from onnxjit.runtime import memory
from onnxjit.runtime.frame import Binding, Frame, Slot
from onnxjit.runtime.image import LoadedImage
from onnxjit.runtime.program import Port, Program
from onnxjit.runtime.threads import ThreadPool

_METH_FASTCALL = 0x0080
_PYARRAY_NEW_FROM_DESCR, _PYARRAY_EQUIV_TYPES = 94, 182
_HANDLE = np.dtype(np.int64)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(
    ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))
_OnFrame = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_method_defs: dict[int, _MethodDef] = {}


class _Table(np.ndarray[Any, np.dtype[np.int64]]):
    """The words of a `Binding`. The builtin owns it, and it owns all that they point to."""

    referents: object


def native_dtype(port: Port) -> np.dtype[Any]:
    return _HANDLE if port.dtype == object else port.dtype


def new_frame(
    program: Program, code: LoadedImage, pool: ThreadPool, threads: int
) -> NDArray[np.int64]:
    frame = memory.words(program.frame_words)
    frame[Frame.THREADS] = threads
    frame[Frame.POOL] = pool.words.ctypes.data
    frame[Frame.DATA] = program.data.ctypes.data
    frame[Frame.CANCEL] = frame[Frame.ZERO :].ctypes.data
    frame[Frame.HOST] = pool.support.exports["onnxjit_call_host"]
    frame[Frame.CHECK_SIGNALS] = pool.support.exports["onnxjit_check_signals"]
    reseed(frame)
    for name, address in code.exports.items():
        if name.isdigit():
            frame[int(name)] = address
    return frame


def reseed(frame: NDArray[np.int64]) -> None:
    frame[Frame.ENTROPY] = int.from_bytes(os.urandom(8)) >> 1


def bind(
    program: Program, code: LoadedImage, pool: ThreadPool, frame: NDArray[np.int64]
) -> Callable[..., Any]:
    """A builtin that takes a feed; `emit.binding` says what it returns."""
    names = [sys.intern(name) for name in program.inputs]
    ports = [*program.inputs.values(), *program.outputs]
    dtypes = [native_dtype(port) for port in ports]
    numpy_api = _capsule_pointer(_multiarray_umath._ARRAY_API, None)
    table = np.zeros(Binding.SLOTS + Slot.SIZE * len(ports), np.int64).view(_Table)
    table[: Binding.SLOTS] = [
        frame.ctypes.data,
        code.exports["prepare"],
        code.exports["execute"],
        len(program.inputs),
        len(program.outputs),
        id(dict),
        id(np.ndarray),
        numpy_api[_PYARRAY_NEW_FROM_DESCR],
        numpy_api[_PYARRAY_EQUIV_TYPES],
        id(None),
    ]
    slots = table[Binding.SLOTS :].reshape(-1, Slot.SIZE)
    slots[: len(names), Slot.NAME] = list(map(id, names))
    for slot, port, dtype in zip(slots, ports, dtypes, strict=True):
        slot[Slot.DTYPE], slot[Slot.RANK], slot[Slot.PORT] = id(dtype), port.rank, port.word
        slot[Slot.LATE_ITEM_BYTES] = dtype.itemsize * port.is_late
    table.referents = (program, code, frame, names, dtypes)
    weakref.finalize(table, _release, frame, program, pool).atexit = False
    entry = pool.support.exports["onnxjit_call"]
    definition = _method_defs.setdefault(entry, _MethodDef(b"run", entry, _METH_FASTCALL, None))
    return _new_builtin(ctypes.addressof(definition), table, None)  # type: ignore[no-any-return]


def _release(frame: NDArray[np.int64], program: Program, pool: ThreadPool) -> None:
    """The program's data must outlive this, since it says what the frame owns."""
    _OnFrame(pool.support.exports["onnxjit_release"])(frame.ctypes.data)
