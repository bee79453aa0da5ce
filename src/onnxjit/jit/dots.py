"""Instructions that multiply narrow numbers. Each 32-bit lane of an operand holds several."""

from dataclasses import dataclass

from onnxjit.jit.arithmetic import shuffle
from onnxjit.jit.builder import builder, current_target
from onnxjit.jit.target import X86
from onnxjit.jit.values import (
    F32,
    I8,
    I16,
    I32,
    U16,
    Value,
    call_text,
    emit,
    literal,
    type_text,
    vector,
)


@dataclass(frozen=True)
class _Typed:
    """A value of a type that only a single instruction needs."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def dot_bytes(total: Value, left: Value, right: Value) -> Value:
    """Add four products to each lane. `left` is of `Target.byte_factor`, and `right` is int8."""
    is_x86 = current_target().architecture == X86
    name = f"x86.avx512.vpdpbusd.{32 * total.lanes}" if is_x86 else "aarch64.neon.sdot.v4i32.v16i8"
    return _call(name, total, total, left.view(I8), right.view(I8))


def multiply_byte_pairs(left: Value, right: Value) -> Value:
    """From AVX2 on, the sums of neighbouring products of uint8 and int8, saturated to int16."""
    name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[left.lanes]
    return _call(f"x86.{name}", left.view(I16), left.view(I8), right.view(I8))


def dot_words(total: Value, left: Value, right: Value) -> Value:
    """Add two products of int16 to each lane."""
    target, left, right = current_target(), left.view(I16), right.view(I16)
    if target.architecture != X86:
        products = left.to(I32) * right.to(I32)
        even, odd = (shuffle(products, products, range(n, products.lanes, 2)) for n in (0, 1))
        return total + (even + odd)
    if target.byte_factor is not None:
        return _call(f"x86.avx512.vpdpwssd.{32 * total.lanes}", total, total, left, right)
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
    return total + _call(f"x86.{name}", total, left, right)


def add_word_pairs(total: Value, words: Value) -> Value:
    """Add two int16 to each lane."""
    return dot_words(total, words, literal(1, I16, words.lanes))


def dot_bfloats(total: Value, left: Value, right: Value) -> Value:
    """Add two products of bfloat16 to each lane."""
    pairs = (_reinterpret(x, _type("bfloat", 2 * total.lanes)) for x in (left, right))
    return _call("x86.avx512bf16.dpbf16ps.512", total, total, *pairs)


def widen_halves(bits: Value) -> Value:
    """float16, given as uint16, to float32."""
    halves = _reinterpret(bits, _type("half", bits.lanes))
    return emit(f"fpext {halves} to {type_text(F32, bits.lanes)}", F32, bits.lanes)


def narrow_to_halves(x: Value) -> Value:
    return _narrow(x, "half")


def narrow_to_bfloats(x: Value) -> Value:
    """On a CPU with `dot_bfloats`. As that does, it takes subnormal numbers for 0."""
    return _narrow(x, "bfloat")


def _narrow(x: Value, scalar: str) -> Value:
    short = _Typed(kind := _type(scalar, x.lanes), builder().define(f"fptrunc {x} to {kind}"))
    return emit(f"bitcast {short} to {type_text(U16, x.lanes)}", U16, x.lanes)


def _type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def signed_field(words: Value, position: int, bits: int) -> Value:
    """The two's-complement field number `position` of each int32 lane, as float32."""
    if bits == 4 and words.lanes == 16:  # a table lookup, which reads the low four bits alone
        table = vector([*range(8), *range(-8, 0)], F32)
        return _call("x86.avx512.permvar.sf.512", table, table, words >> 4 * position)
    return (words << 32 - bits * (position + 1) >> 32 - bits).to(F32)


def _reinterpret(x: Value, type: str) -> _Typed:
    return _Typed(type, builder().define(f"bitcast {x} to {type}"))


def _call(name: str, like: Value, *operands: object) -> Value:
    return emit(call_text(f"llvm.{name}", like.type, *operands), like.dtype, like.lanes)
