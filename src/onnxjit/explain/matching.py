"""Finding the group that a launch computes. Steps keep only the names of their nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnxjit.fuse.groups import Group
from onnxjit.lower.steps import Launch, Step
from onnxjit.plan.accesses import writes
from onnxjit.tensor.movement import View


def match_groups(steps: Iterable[Step], groups: Sequence[Group]) -> dict[Step, Group]:
    """Both come in the order of lowering. A launch that only copies may have no group."""
    unused: defaultdict[tuple[str, bool], list[Group]] = defaultdict(list)
    lateness = {}
    for number, group in enumerate(groups):
        unused[_origin(group), bool(group.path)].append(group)
        lateness[_origin(group)] = number

    def rank(launch: Launch, group: Group) -> tuple[bool, int]:
        """A kernel also computes cheap groups that come before its own."""
        nbytes = group.root.size * group.root.dtype.itemsize
        return any(b.nbytes == nbytes for b in writes(launch)), lateness[_origin(group)]

    matches: dict[Step, Group] = {}
    for launch in (step for step in steps if isinstance(step, Launch)):
        contracts = launch.kernel.operations() != 0
        candidates = [group for origin in launch.origins for group in unused[origin, contracts]]
        if candidates:
            group = matches[launch] = max(candidates, key=lambda group: rank(launch, group))
            unused[_origin(group), contracts].remove(group)
    return matches


def _origin(group: Group) -> str:
    """A node that the group's kernel names. Views leave no name."""
    tensor = group.path[0] if group.path else group.root
    while isinstance(tensor.op, View):
        tensor = tensor.sources[0]
    return tensor.origin
