"""Asking the CPU what it can do. An emulator answers this too, unlike /proc/cpuinfo."""

import ctypes
from collections.abc import Mapping

from onnxjit.runtime.image import Image, LoadedImage, libc

CPUID = bytes.fromhex(
    "53 4989d0"  # push rbx; mov r8, rdx
    "89f8 89f1 0fa2"  # mov eax, edi; mov ecx, esi; cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret

EAX, EBX, ECX = range(3)
EXTENDED = 0x8000_0000
X86_BITS = {
    (1, 0, ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "popcnt": 23, "osxsave": 27,
        "avx": 28, "f16c": 29,
    },
    (7, 0, EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, ECX): {"avx512vnni": 11},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5},
    (EXTENDED + 1, 0, ECX): {"lzcnt": 5},
}  # fmt: skip
"""By leaf, subleaf and register, under LLVM's names."""
SAVED_STATE_FOR = {("avx", "fma", "f16c"): 0b110, ("avx512",): 0b1110_0110}
"""The registers that the system must preserve, for the features whose names start so."""

AT_HWCAP = 16
ARM_BITS = {"neon": 1, "dotprod": 20}


AMD = f"{int.from_bytes(b'Auth', 'little'):x}-"
"""How the text of `of_x86` starts on an "AuthenticAMD" CPU."""


def of_x86() -> tuple[str, set[str]]:
    """A text that tells the models of CPU apart, and the features."""
    code = LoadedImage(Image(CPUID + XGETBV, {"cpuid": 0, "xgetbv": len(CPUID)}, {}), {})
    word = ctypes.c_uint32
    ask = ctypes.CFUNCTYPE(None, word, word, ctypes.c_void_p)(code.exports["cpuid"])

    def cpuid(leaf: int, subleaf: int = 0) -> list[int]:
        registers = (word * 4)()
        ask(leaf, subleaf, registers)
        return list(registers)

    features: set[str] = set()
    for (leaf, subleaf, register), bits in X86_BITS.items():
        if leaf <= cpuid(leaf & EXTENDED)[EAX]:
            features |= _names_in(cpuid(leaf, subleaf)[register], bits)
    saved = ctypes.CFUNCTYPE(word)(code.exports["xgetbv"])() if "osxsave" in features else 0
    for prefixes, needed in SAVED_STATE_FOR.items():
        if saved & needed != needed:
            features = {name for name in features if not name.startswith(prefixes)}
    return f"{cpuid(0)[EBX]:x}-{cpuid(1)[EAX]:x}", features - {"osxsave"}


def of_arm() -> tuple[str, set[str]]:
    return "", _names_in(libc.getauxval(ctypes.c_ulong(AT_HWCAP)), ARM_BITS)


def _names_in(word: int, bits: Mapping[str, int]) -> set[str]:
    return {name for name, bit in bits.items() if word >> bit & 1}
