"""The CPUs that code is generated for, and which of them this machine can stand in for."""

import os
import platform
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onnxjit import errors
from onnxjit.runtime import cpu_features

X86, ARM, NVPTX = "x86_64", "aarch64", "nvptx64"

_SSE4 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}
_VNNI = _AVX512 | {"avx512vnni"}
_BF16 = _VNNI | {"avx512bf16"}
_NEON = frozenset({"neon"})

_FAMILIES = [
    (X86, frozenset(), "x86-64"),
    (X86, _SSE4, "x86-64-v2 nehalem westmere"),
    (X86, _AVX2, "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
    (X86, _AVX2 | {"avxvnni"}, "alderlake raptorlake meteorlake arrowlake sierraforest"),
    (X86, _AVX512, "x86-64-v4 skylake-avx512"),
    (X86, _VNNI, "cascadelake icelake-client icelake-server tigerlake"),
    (X86, _BF16, "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5"),
    (ARM, _NEON, "cortex-a53 cortex-a57 cortex-a72"),
    (ARM, _NEON | {"dotprod"}, "cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"),
]


@dataclass(frozen=True)
class Target:
    """Code uses `features` and nothing newer; `cpu` only guides instruction scheduling."""

    architecture: str
    cpu: str
    features: frozenset[str]

    @property
    def is_gpu(self) -> bool:
        return self.architecture == NVPTX

    @property
    def vector_bytes(self) -> int:
        return 64 if self.features >= _AVX512 else 32 if self.features >= _AVX2 else 16

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a register holds."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.architecture == ARM else 16

    @property
    def has_masks(self) -> bool:
        """Whether a loop's tail is better masked than done one element at a time."""
        return self.vector_bytes > 16

    @property
    def byte_factor(self) -> np.dtype[Any] | None:
        """The type that its byte dot product multiplies by int8, if it has one."""
        if "dotprod" in self.features:
            return np.dtype(np.int8)
        return None if self.features.isdisjoint({"avx512vnni", "avxvnni"}) else np.dtype(np.uint8)

    @property
    def widens_halves(self) -> bool:
        return self.architecture == ARM or "f16c" in self.features

    @property
    def is_amd(self) -> bool:
        return self.cpu.startswith(("znver", cpu_features.AMD))

    @property
    def has_fast_bfloats(self) -> bool:
        """Intel's bfloat16 dot product is slower than its float32 arithmetic."""
        return self.features >= _BF16 and self.is_amd

    @property
    def is_late_zen(self) -> bool:
        """Zen 3 or later, whose additions of floats run beside a full load of multiply-adds."""
        is_named_so = self.cpu.startswith("znver") and self.cpu not in ("znver1", "znver2")
        return is_named_so and self.features >= _AVX2

    @property
    def baseline(self) -> Target:
        """What every CPU of this architecture can run."""
        return Target(self.architecture, "generic", self.features & _NEON)


NAMED = {
    name: Target(architecture, name, frozenset(features))
    for architecture, features, names in _FAMILIES
    for name in names.split()
}


@cache
def this_machine() -> Target:
    """Its `cpu` tells models apart, but is no name that LLVM knows."""
    machine = platform.machine().lower()
    architecture = {"amd64": X86, "arm64": ARM}.get(machine, machine)
    if architecture not in (X86, ARM):
        raise errors.NotImplemented(f"onnxjit runs on x86-64 and AArch64, not on {machine}")
    model, features = cpu_features.of_x86() if architecture == X86 else cpu_features.of_arm()
    return Target(architecture, model, frozenset(features))


def named(name: str, what: str) -> Target:
    if name not in NAMED:
        raise errors.InvalidArgument(f"{what} is {name!r}; expected one of {', '.join(NAMED)}")
    return NAMED[name]


def requested() -> Target | None:
    """The CPU that `ONNXJIT_CPU` names."""
    name = os.environ.get("ONNXJIT_CPU")
    if not name:
        return None
    if not can_run(named(name, "ONNXJIT_CPU")):
        raise errors.InvalidArgument(f"ONNXJIT_CPU is {name!r}, whose code this CPU cannot run")
    return NAMED[name]


def in_use() -> Target:
    return requested() or this_machine()


def can_run(target: Target, machine: Target | None = None) -> bool:
    machine = machine or this_machine()
    return target.architecture == machine.architecture and target.features <= machine.features
