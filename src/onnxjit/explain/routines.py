"""Writing out the code of a model's kernels."""

from collections import defaultdict
from collections.abc import Iterable

from onnxjit.jit import Routine, Target
from onnxjit.jit.llvm import assembly
from onnxjit.kernels.base import Kernel, emit_kernel
from onnxjit.lower.steps import Launch, Step


def listings(steps: Iterable[Step], target: Target, *, as_assembly: bool) -> dict[str, str]:
    """By file name: each kernel and all that it calls, and an index of the nodes that each serves.

    Routines have the names under which profiles list them.
    """
    nodes: defaultdict[tuple[Kernel, int], list[str]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Launch):
            nodes[step.kernel, len(step.operands)] += step.origins
    index: defaultdict[str, list[str]] = defaultdict(list)
    files: dict[str, str] = {}

    def add(routine: Routine) -> str:
        name = f"{routine.name}.{'s' if as_assembly else 'll'}"
        if name not in files:
            files[name] = assembly(routine) if as_assembly else routine.text
            for callee in routine.callees:
                add(callee)
        return name

    for (kernel, slots), served in nodes.items():
        index[add(emit_kernel(kernel, slots, target)[0])] += served
    lines = (f"{name}\t{node}\n" for name in index for node in dict.fromkeys(index[name]))
    return files | {"index.tsv": "".join(lines)}
