"""Describing the steps and buffers of a plan."""

from collections import Counter
from collections.abc import Mapping, Sequence

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.explain.report import Buffer, Plan, Step
from onnxjit.fuse.groups import Group
from onnxjit.lower import steps as S
from onnxjit.plan.accesses import writes
from onnxjit.plan.outline import Kind, Outline, OutlinedStep
from onnxjit.tensor import Tensor

_EXCHANGES = {S.CallHost: "Host", S.ReadSizes: "Sizes", S.Fork: "Branch", S.Repeat: "Loop"}
_BODIES = {S.Fork: ["then", "else"], S.Repeat: ["body"], S.Parts: ["one part"]}


class Describer:
    def __init__(
        self,
        sizes: Mapping[Symbol, int],
        groups: Mapping[S.Step, Group],
        names: Mapping[S.Buffer, str],
    ) -> None:
        self._sizes, self._groups, self._names = sizes, groups, dict(names)

    def measure(self, size: Size) -> int:
        return max(0, dims.typical(dims.substitute(size, self._sizes)))

    def spell(self, array: Tensor | S.Dense) -> str:
        return f"{array.dtype}{list(map(self.measure, array.shape))}"

    def plan(self, title: str, outline: Outline) -> Plan:
        kept = [b for b in outline.buffers if b.kind is not Kind.WEIGHT]
        positions = {b.buffer: number for number, b in enumerate(kept)}
        buffers = [
            Buffer(
                self._names.get(b.buffer, ""),
                b.kind.value,
                b.nbytes,
                b.offset,
                b.first_step,
                b.last_step,
            )
            for b in kept
        ]
        steps = [self._step(outlined, positions) for outlined in outline.steps]
        return Plan(title, steps, buffers, outline.arena_bytes, outline.peak_bytes)

    def _step(self, outlined: OutlinedStep, positions: Mapping[S.Buffer, int]) -> Step:
        step, written = outlined.step, writes(outlined.step)
        if isinstance(step, S.Launch):
            kind, nodes = type(step.kernel).__name__, list(step.origins)
            operations, group = step.is_needed * step.kernel.operations(), self._groups.get(step)
            result, reason = (self.spell(group.root), group.reason) if group else ("", "")
        else:
            kind, nodes = _EXCHANGES.get(type(step), type(step).__name__), [step.origin]
            operations, result, reason = 0, ", ".join(map(self.spell, step.results)), ""
        if isinstance(step, S.Fork):
            self._pass_names_on(step)
        used = dict.fromkeys(step.buffers)
        bodies = zip(_BODIES.get(type(step), ()), outlined.bodies, strict=True)
        return Step(
            kind=kind,
            nodes=nodes,
            operators=_operators(nodes),
            result=result,
            reason=reason,
            operations=self.measure(operations),
            weight_bytes=sum(self.measure(b.nbytes) for b in used if b.home is S.Home.WEIGHT),
            reads=[positions[b] for b in used if b in positions and b not in written],
            writes=[positions[b] for b in written if b in positions],
            stream=outlined.stream,
            waits_for=outlined.waits_for,
            bodies=[self.plan(f"{nodes[0]}: {role}", body) for role, body in bodies],
        )

    def _pass_names_on(self, fork: S.Fork) -> None:
        for branch in S.bodies_of(fork):
            for inner, outer in zip(branch.parameters, fork.sources[1:], strict=True):
                self._names[inner.buffer] = self._names.get(outer.buffer, "")


def _operators(nodes: Sequence[str]) -> str:
    counts = Counter(node.partition(" node ")[0] for node in nodes)
    return " ".join(name if n == 1 else f"{name}×{n}" for name, n in counts.items()) or "(copy)"
