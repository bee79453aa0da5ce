"""Pointers and variables in generated code."""

from dataclasses import dataclass, replace

from onnxjit.jit.arithmetic import lanes_of
from onnxjit.jit.builder import at_entry, builder
from onnxjit.jit.values import (
    BOOL,
    I32,
    I64,
    U8,
    DType,
    Integer,
    Number,
    Value,
    as_value,
    call_text,
    emit,
    literal,
    odd_vector,
    select,
    suffix,
    type_text,
    vector,
)


@dataclass(frozen=True)
class Lanes:
    """`width` neighbouring positions from `start` on, of which `mask` may leave some out."""

    start: Integer
    width: int
    mask: Value | None = None
    is_aligned: bool = False
    """A promise that their address is a multiple of their size, which only a GPU needs."""
    count: int | None = None
    """If the mask is known to keep this many of the first lanes."""

    @staticmethod
    def first(count: int, start: Integer, width: int) -> Lanes:
        return Lanes(start, width, vector(range(width), I32) < count, count=count)

    def at(self, start: Integer) -> Lanes:
        return replace(self, start=start)

    @property
    def positions(self) -> Value:
        return vector(range(self.width), I64) + self.start


@dataclass(frozen=True)
class Pointer:
    """`p[i]` is an element, and `p[lanes]` a vector whose masked lanes read as zero."""

    name: str
    dtype: DType

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, elements: Integer) -> Pointer:
        if isinstance(elements, int) and elements == 0:
            return self
        text = f"getelementptr {type_text(self._stored)}, {self}, {as_value(elements).to(I64)}"
        return Pointer(builder().define(text), self.dtype)

    def in_register(self) -> Pointer:
        """The same address, which LLVM may not spell as a base and an index."""
        return Pointer(builder().define(f'call ptr asm "", "=r,0"({self})'), self.dtype)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.name, dtype)

    @property
    def address(self) -> Value:
        return emit(f"ptrtoint {self} to i64", I64)

    def __getitem__(self, where: Integer | Lanes) -> Value:
        lanes = where if isinstance(where, Lanes) else Lanes(where, 1)
        if lanes.mask is not None:
            return self._masked_load("load", "p0", self + lanes.start, lanes.mask)
        text = f"load {type_text(self._stored, lanes.width)}, {self._place(lanes)}"
        return emit(text, self._stored, lanes.width).to(self.dtype)

    def __setitem__(self, where: Integer | Lanes, number: Number) -> None:
        lanes = where if isinstance(where, Lanes) else Lanes(where, 1)
        value = self._to_store(number, lanes.width)
        if lanes.mask is None:
            builder().do(f"store {value}, {self._place(lanes)}")
        elif lanes.count and builder().target.vector_bytes < 64:
            # AMD's CPUs take some twenty cycles for a masked store that is not AVX-512's.
            done = 0
            while done < lanes.count:
                piece = 1 << (lanes.count - done).bit_length() - 1
                part = lanes_of(value, done, piece).to(self.dtype)
                self[Lanes(lanes.start + done, piece)], done = part, done + piece
        else:
            name = f"llvm.masked.store.{suffix(value)}.p0"
            # Given a truncated value and a mask that it knows to have one lane, LLVM 22 stores
            # the element at its width before truncation, over its neighbours.
            may_be_truncated = value.dtype.kind != "f" and value.dtype.itemsize < 8
            mask = lanes.mask & _opaque_true() if may_be_truncated else lanes.mask
            builder().do(call_text(name, "void", value, self + lanes.start, mask))

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        mask = literal(True, BOOL, offsets.lanes) if mask is None else mask
        return self._masked_load("gather", f"v{offsets.lanes}p0", self._each(offsets), mask)

    def scatter(self, offsets: Value, number: Number, mask: Value | None = None) -> None:
        mask = literal(True, BOOL, offsets.lanes) if mask is None else mask
        value = self._to_store(number, offsets.lanes)
        name = f"llvm.masked.scatter.{suffix(value)}.v{offsets.lanes}p0"
        builder().do(call_text(name, "void", value, self._each(offsets), mask))

    def pointer_at(self, index: Integer, dtype: DType) -> Pointer:
        """Read a pointer out of an array of 64-bit words."""
        return Pointer(builder().define(f"load ptr, {self.view(I64) + index}"), dtype)

    def set_pointer(self, index: Integer, pointer: Pointer) -> None:
        builder().do(f"store {pointer}, {self.view(I64) + index}")

    def prefetch(self, *, to_write: bool = False) -> None:
        """Start bringing this address, which need not be valid, into the L2 cache.

        `to_write` also takes it from other cores' caches, which a store would have to wait for.
        """
        settings = (literal(number, I32) for number in (int(to_write), 2, 1))
        builder().do(call_text("llvm.prefetch.p0", "void", self, *settings))

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def _place(self, lanes: Lanes) -> str:
        size = self.dtype.itemsize * (lanes.width if lanes.is_aligned else 1)
        return f"{self + lanes.start}, align {size if builder().target.is_gpu else 1}"

    def _to_store(self, number: Number, width: int) -> Value:
        value = number if isinstance(number, Value) else literal(number, self.dtype)
        assert value.dtype == self.dtype, f"storing {value.dtype} as {self.dtype}"
        return value.to(self._stored).spread(width)

    def _each(self, offsets: Value) -> _Pointers:
        name = builder().define(f"getelementptr {type_text(self._stored)}, {self}, {offsets}")
        return _Pointers(f"<{offsets.lanes} x ptr>", name)

    def _masked_load(self, kind: str, pointer_suffix: str, address: object, mask: Value) -> Value:
        zero = literal(0, self._stored, mask.lanes)
        name = f"llvm.masked.{kind}.{suffix(zero)}.{pointer_suffix}"
        text = call_text(name, zero.type, address, mask, zero)
        return emit(text, self._stored, mask.lanes).to(self.dtype)


@dataclass(frozen=True)
class _Pointers:
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Variable:
    """A value that changes in loops and branches. It ends up in a register."""

    def __init__(self, initial: Number) -> None:
        first = as_value(initial)
        self.dtype, self.lanes = first.dtype, first.lanes
        self._odd = odd_vector(first.dtype, first.lanes)
        self._type = self._odd.padded_type if self._odd else first.type
        with at_entry():
            self._slot = builder().define(f"alloca {self._type}")
        self.value = first

    @property
    def value(self) -> Value:
        text = f"load {self._type}, ptr {self._slot}"
        if self._odd:
            text = self._odd.trim(builder().define(text))
        return emit(text, self.dtype, self.lanes)

    @value.setter
    def value(self, number: Number) -> None:
        value = number if isinstance(number, Value) else literal(number, self.dtype)
        assert value.dtype == self.dtype, f"assigning {value.dtype} to {self.dtype}"
        name = value.spread(self.lanes).name
        if self._odd:
            name = builder().define(self._odd.seal(builder().define(self._odd.pad(name))))
        builder().do(f"store {self._type} {name}, ptr {self._slot}")

    def set_if(self, condition: Value, number: Number) -> None:
        self.value = select(condition, number, self.value)


def stack(dtype: DType, count: int) -> Pointer:
    """A small array on the stack, aligned to a cache line."""
    with at_entry():
        return Pointer(
            builder().define(f"alloca i8, i32 {count * dtype.itemsize}, align 64"), dtype
        )


def select_pointer(condition: Value | bool, if_true: Pointer, if_false: Pointer) -> Pointer:
    name = builder().define(f"select {as_value(condition)}, {if_true}, {if_false}")
    return Pointer(name, if_true.dtype)


def copy_bytes(destination: Pointer, source: Pointer, count: Integer) -> None:
    arguments = (destination, source, as_value(count), literal(False, BOOL))
    builder().do(call_text("llvm.memcpy.p0.p0.i64", "void", *arguments))


def fill_bytes(destination: Pointer, byte: Integer, count: Integer) -> None:
    arguments = (destination, as_value(byte, U8), as_value(count), literal(False, BOOL))
    builder().do(call_text("llvm.memset.p0.i64", "void", *arguments))


def atomic_load(word: Pointer) -> Value:
    return emit(f"load atomic i64, {word} acquire, align 8", I64)


def atomic_store(word: Pointer, number: Integer) -> None:
    builder().do(f"store atomic {as_value(number)}, {word} release, align 8")


def atomic_add(word: Pointer, number: Integer) -> Value:
    """Returns what the word held before."""
    return emit(f"atomicrmw add {word}, {as_value(number)} acq_rel", I64)


def compare_and_swap(word: Pointer, expected: Integer, new: Integer) -> Value:
    """Returns whether the word held `expected`, and so was changed."""
    text = f"cmpxchg {word}, {as_value(expected)}, {as_value(new)} acq_rel acquire"
    return emit(f"extractvalue {{i64, i1}} {builder().define(text)}, 1", BOOL)


def _opaque_true() -> Value:
    """True, but not a constant to LLVM."""
    with at_entry():
        return emit('call i32 asm "", "=r,0"(i32 1)', I32).ne(0)
