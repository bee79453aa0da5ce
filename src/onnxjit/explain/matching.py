"""Finding the group that a launch computes. Steps keep only the names of their nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from onnxjit.dims import Size
from onnxjit.fuse.groups import Group
from onnxjit.lower.steps import Launch, Step
from onnxjit.plan.accesses import writes
from onnxjit.tensor.movement import base_of


def match_groups(steps: Iterable[Step], groups: Sequence[Group]) -> dict[Step, Group]:
    """Both come in the order of lowering. A launch that only copies may have no group."""
    unused: defaultdict[tuple[str, bool], list[Group]] = defaultdict(list)
    lateness = {}
    for number, group in enumerate(groups):
        unused[_origin(group), bool(group.path)].append(group)
        lateness[_origin(group)] = number

    launches = [step for step in steps if isinstance(step, Launch)]
    writers = Counter(buffer for launch in launches for buffer in writes(launch))

    matches: dict[Step, Group] = {}
    for launch in launches:
        contracts, written = launch.kernel.operations() != 0, writes(launch)
        named = [group for origin in launch.origins for group in unused[origin, contracts]]
        fitting = [g for g in named if any(buffer.nbytes == _nbytes(g) for buffer in written)]
        is_piece_of_join = any(writers[buffer] > 1 for buffer in written)
        if candidates := fitting or (named if is_piece_of_join else []):
            # A kernel also computes cheap groups that come before its own.
            group = matches[launch] = max(candidates, key=lambda g: lateness[_origin(g)])
            unused[_origin(group), contracts].remove(group)
    return matches


def _nbytes(group: Group) -> Size:
    return group.root.size * group.root.dtype.itemsize


def _origin(group: Group) -> str:
    """A node that the group's kernel names. Views leave no name."""
    return base_of(group.path[0] if group.path else group.root).origin
