"""Scalars and vectors in generated code."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxjit.jit.builder import builder
from onnxjit.jit.odd_vectors import OddVector

type DType = np.dtype[Any]
type Number = Value | float
type Integer = Value | int

BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 = (
    np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)

_SCALAR_TYPES = {BOOL: "i1", F32: "float", F64: "double"} | {
    dtype: f"i{8 * dtype.itemsize}" for dtype in (I8, I16, I32, I64, U8, U16, U32, U64)
}


def type_text(dtype: DType, lanes: int = 1) -> str:
    return _SCALAR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {_SCALAR_TYPES[dtype]}>"


def _binary(
    signed: str, unsigned: str, floating: str, *, swap: bool = False
) -> Callable[..., Value]:
    def method(self: Value, other: Number) -> Value:
        left, right = alike(other, self) if swap else alike(self, other)
        opcode = {"f": floating, "i": signed}.get(left.dtype.kind, unsigned)
        dtype = BOOL if "cmp" in opcode else left.dtype
        return emit(f"{opcode} {left}, {right.name}", dtype, left.lanes)

    return method


def _both_ways(*opcodes: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _binary(*opcodes), _binary(*opcodes, swap=True)


class Value:
    """Operators emit instructions. A scalar or a Python number is spread over a vector's lanes.

    `//` and `%` truncate and must not meet a zero divisor. Compare with `eq` and `ne`.
    """

    __slots__ = ("dtype", "lanes", "name", "region")
    __array_ufunc__ = None

    def __init__(self, name: str, dtype: DType, lanes: int = 1) -> None:
        self.name, self.dtype, self.lanes = name, dtype, lanes
        self.region = builder().region

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("generated code decides this: use `when` or `select`")

    __add__, __radd__ = _both_ways("add", "add", "fadd")
    __sub__, __rsub__ = _both_ways("sub", "sub", "fsub")
    __mul__, __rmul__ = _both_ways("mul", "mul", "fmul")
    __truediv__, __rtruediv__ = _both_ways("", "", "fdiv")
    __floordiv__, __rfloordiv__ = _both_ways("sdiv", "udiv", "")
    __mod__, __rmod__ = _both_ways("srem", "urem", "frem")
    __and__, __rand__ = _both_ways("and", "and", "")
    __or__, __ror__ = _both_ways("or", "or", "")
    __xor__, __rxor__ = _both_ways("xor", "xor", "")
    __lshift__, __rlshift__ = _both_ways("shl", "shl", "")
    __rshift__, __rrshift__ = _both_ways("ashr", "lshr", "")
    __lt__, __gt__ = _both_ways("icmp slt", "icmp ult", "fcmp olt")
    __le__, __ge__ = _both_ways("icmp sle", "icmp ule", "fcmp ole")
    eq = _binary("icmp eq", "icmp eq", "fcmp oeq")
    ne = _binary("icmp ne", "icmp ne", "fcmp une")

    def __neg__(self) -> Value:
        return emit(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __getitem__(self, lane: Integer) -> Value:
        if self.lanes == 1:
            return self
        return emit(f"extractelement {self}, {as_value(lane)}", self.dtype)

    def to(self, dtype: DType) -> Value:
        """Convert as C does, but with an arbitrary result in place of undefined behaviour."""
        old, new = self.dtype, dtype
        if old == new:
            return self
        if new == BOOL:
            return self.ne(0)
        if old.kind == "f" and new.kind != "f":
            if new.itemsize < 4:
                return self.to(I32).to(new)
            raw = self._convert("fptosi" if new.kind == "i" else "fptoui", new)
            return emit(f"freeze {raw}", new, self.lanes)
        if old.kind == "f":
            return self._convert("fpext" if new == F64 else "fptrunc", new)
        if new.kind == "f":
            return self._convert("sitofp" if old.kind == "i" else "uitofp", new)
        if old == BOOL or old.itemsize < new.itemsize:
            return self._convert("sext" if old.kind == "i" else "zext", new)
        return self.view(new) if old.itemsize == new.itemsize else self._convert("trunc", new)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type; the number of lanes changes to fit."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if type_text(dtype, lanes) == self.type:
            return Value(self.name, dtype, lanes)
        return emit(f"bitcast {self} to {type_text(dtype, lanes)}", dtype, lanes)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        vector = type_text(self.dtype, lanes)
        if not self.name.startswith("%"):
            return Value(f"splat ({self})", self.dtype, lanes)
        first = builder().define(f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"<{lanes} x i32> zeroinitializer"
        return emit(f"shufflevector {vector} {first}, {vector} poison, {zeros}", self.dtype, lanes)

    def _convert(self, opcode: str, dtype: DType) -> Value:
        return emit(f"{opcode} {self} to {type_text(dtype, self.lanes)}", dtype, self.lanes)


def emit(instruction: str, dtype: DType, lanes: int = 1) -> Value:
    name = builder().define(instruction)
    if odd := odd_vector(dtype, lanes):
        builder().odd_vectors[name] = odd
    return Value(name, dtype, lanes)


def odd_vector(dtype: DType, lanes: int) -> OddVector | None:
    is_odd = lanes.bit_count() > 1 and lanes * dtype.itemsize > builder().target.vector_bytes
    return OddVector(type_text(dtype), lanes) if is_odd else None


def literal(number: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", dtype.type(number)).hex()
    elif dtype == BOOL:
        text = "true" if number else "false"
    else:
        half = 1 << (8 * dtype.itemsize - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return Value(text, dtype).spread(lanes)


def vector(numbers: Sequence[float], dtype: DType) -> Value:
    elements = [literal(number, dtype) for number in numbers]
    if len(elements) == 1:
        return elements[0]
    return Value(f"<{', '.join(map(str, elements))}>", dtype, len(elements))


def as_value(number: Number, dtype: DType = I64) -> Value:
    if isinstance(number, Value):
        return number
    return literal(number, BOOL if isinstance(number, bool) and dtype == I64 else dtype)


def alike(*numbers: Number, lanes: int = 1) -> list[Value]:
    """The numbers as values of one type and width."""
    given = [number for number in numbers if isinstance(number, Value)]
    dtype = given[0].dtype if given else I64
    assert all(value.dtype == dtype for value in given), [value.dtype for value in given]
    lanes = max([lanes, *(value.lanes for value in given)])
    return [(n if isinstance(n, Value) else literal(n, dtype)).spread(lanes) for n in numbers]


def select(condition: Value | bool, if_true: Number, if_false: Number) -> Value:
    condition = as_value(condition)
    yes, no = alike(if_true, if_false, lanes=condition.lanes)
    return emit(f"select {condition}, {yes}, {no}", yes.dtype, yes.lanes)


def call_text(name: str, returns: str, *arguments: object, visibility: str = "") -> str:
    """Declare a function, and spell a call to it. An argument prints as its type and name."""
    types = ", ".join(getattr(argument, "type", "ptr") for argument in arguments)
    builder().declarations[name] = f"declare {visibility} {returns} @{name}({types})"
    return f"call {returns} @{name}({', '.join(map(str, arguments))})"


def suffix(value: Value) -> str:
    """How the names of LLVM's intrinsics spell a value's type."""
    scalar = {F32: "f32", F64: "f64"}.get(value.dtype) or type_text(value.dtype)
    return scalar if value.lanes == 1 else f"v{value.lanes}{scalar}"


def intrinsic(name: str, *numbers: Number) -> Value:
    """An LLVM intrinsic whose operands and result have one type."""
    first, *_ = operands = alike(*numbers)
    text = call_text(f"llvm.{name}.{suffix(first)}", first.type, *operands)
    return emit(text, first.dtype, first.lanes)
