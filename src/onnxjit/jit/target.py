"""The CPU that code is generated for, unless another is named."""

from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm

from onnxjit.runtime.cpu import ARM, NAMED, NVPTX, X86, Target, can_run, requested, this_machine

__all__ = ["ARM", "NAMED", "NVPTX", "X86", "Target", "can_run", "default", "host"]


@cache
def host() -> Target:
    return replace(this_machine(), cpu=llvm.get_host_cpu_name())


def default() -> Target:
    """The CPU that `ONNXJIT_CPU` names, or this machine's."""
    return requested() or host()
