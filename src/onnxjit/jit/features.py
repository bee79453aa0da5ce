"""Generated code that asks its CPU for a target's features, as `runtime.cpu_features` does."""

from collections.abc import Iterator

from onnxjit.jit.flow import call, call_for, when
from onnxjit.jit.memory import Variable, stack
from onnxjit.jit.target import X86, Target
from onnxjit.jit.values import I64, U32, Value
from onnxjit.runtime.cpu_features import (
    ARM_BITS,
    AT_HWCAP,
    CPUID,
    EAX,
    EXTENDED,
    SAVED_STATE_FOR,
    X86_BITS,
    XGETBV,
)
from onnxjit.runtime.image import Image


def probes(target: Target) -> list[Image]:
    """What the code of `presence` must be linked with."""
    image = Image(CPUID + XGETBV, {"cpuid": 0, "xgetbv": len(CPUID)}, {})
    return [image] if target.architecture == X86 else []


def presence(target: Target) -> Iterator[tuple[str, Value]]:
    """Each of the target's features, and whether it can be used. Emit this for the baseline."""
    is_usable = _x86_can_use if target.architecture == X86 else _arm_can_use
    for feature in sorted(target.features):
        yield feature, is_usable(feature)


def _arm_can_use(feature: str) -> Value:
    return (call_for(I64, "getauxval", AT_HWCAP) & 1 << ARM_BITS[feature]).ne(0)


def _x86_can_use(feature: str) -> Value:
    [((leaf, subleaf, register), bit)] = (
        (place, bits[feature]) for place, bits in X86_BITS.items() if feature in bits
    )
    has_leaf = _cpuid(leaf & EXTENDED, 0, EAX) >= leaf
    is_usable = has_leaf & (_cpuid(leaf, subleaf, register) & 1 << bit).ne(0)
    for prefixes, needed in SAVED_STATE_FOR.items():
        if feature.startswith(prefixes):
            is_usable &= (_saved_state() & needed).eq(needed)
    return is_usable


def _saved_state() -> Value:
    saved = Variable(0)
    with when(_x86_can_use("osxsave")):
        saved.value = call_for(U32, "xgetbv").to(I64)
    return saved.value


def _cpuid(leaf: int, subleaf: int, register: int) -> Value:
    registers = stack(U32, 4)
    call("cpuid", leaf, subleaf, registers)
    return registers[register]
