"""Generated code that asks its CPU for a target's features."""

from __future__ import annotations

from collections.abc import Iterator

from onnxjit.jit.flow import call, call_for, when
from onnxjit.jit.memory import Variable, stack
from onnxjit.jit.target import X86, Target
from onnxjit.jit.values import I64, U32, Value
from onnxjit.runtime.image import Image

_CPUID, _SAVED_STATE = "onnxjit_cpuid", "onnxjit_saved_state"
_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000000

_CPUID_BITS = {
    (1, 0, _ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "popcnt": 23,
        "xgetbv": 27, "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vnni": 11},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (_EXTENDED + 1, 0, _ECX): {"lzcnt": 5},
}  # fmt: skip
"""By leaf, subleaf and register."""
_REGISTER_STATE = {"avx": 0b110, "avx512f": 0b1110_0110}
"""The registers that the operating system must have enabled."""
_CAPABILITY_BITS = {"neon": (16, 1), "dotprod": (16, 20), "i8mm": (26, 13), "bf16": (26, 14)}
"""By entry of the auxiliary vector."""

# LLVM has no intrinsic for `cpuid`, and llvmlite assembles only for the machine that it runs on.
_CPUID_CODE = bytes.fromhex(
    "53 4989d0 89f8 89f1"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_SAVED_STATE_CODE = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret


def probes(target: Target) -> list[Image]:
    """What the code of `presence` must be linked with."""
    exports = {_CPUID: 0, _SAVED_STATE: len(_CPUID_CODE)}
    image = Image(_CPUID_CODE + _SAVED_STATE_CODE, exports, {})
    return [image] if target.architecture == X86 else []


def presence(target: Target) -> Iterator[tuple[str, Value]]:
    """Each of the target's features, and whether it can be used. Emit this for the baseline."""
    is_usable = _x86_can_use if target.architecture == X86 else _arm_can_use
    for feature in sorted(target.features):
        yield feature, is_usable(feature)


def _arm_can_use(feature: str) -> Value:
    entry, bit = _CAPABILITY_BITS[feature]
    return (call_for(I64, "getauxval", entry) & 1 << bit).ne(0)


def _x86_can_use(feature: str) -> Value:
    [((leaf, subleaf, register), bit)] = (
        (place, bits[feature]) for place, bits in _CPUID_BITS.items() if feature in bits
    )
    has_leaf = _cpuid(leaf & _EXTENDED, 0, _EAX) >= leaf
    is_present = has_leaf & (_cpuid(leaf, subleaf, register) & 1 << bit).ne(0)
    if feature not in _REGISTER_STATE:
        return is_present
    needed, enabled = _REGISTER_STATE[feature], Variable(0)
    with when(_x86_can_use("xgetbv")):
        enabled.value = call_for(U32, _SAVED_STATE).to(I64)
    return is_present & (enabled.value & needed).eq(needed)


def _cpuid(leaf: int, subleaf: int, register: int) -> Value:
    registers = stack(U32, 4)
    call(_CPUID, leaf, subleaf, registers)
    return registers[register]
