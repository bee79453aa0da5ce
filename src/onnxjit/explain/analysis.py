"""Taking a model through the compiler, as a session would, as far as its plan."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from onnxjit import dims
from onnxjit.compiler import lower_for
from onnxjit.dims import Dim, Symbol
from onnxjit.environment import providers_before_cpu
from onnxjit.explain.guards import find_guards
from onnxjit.explain.matching import match_groups
from onnxjit.explain.plans import Describer
from onnxjit.explain.report import Partition, Report
from onnxjit.fuse.recording import recording_groups
from onnxjit.graph.load import Model
from onnxjit.graph.specialize import Traced, specialized
from onnxjit.graph.validate import require_support
from onnxjit.jit import target as targets
from onnxjit.lower import steps as S
from onnxjit.lower.endings import split_endings
from onnxjit.ops.values import tensors_in
from onnxjit.optimize.pipeline import optimize_for_cpu
from onnxjit.options import SessionOptions
from onnxjit.plan.batches import in_one_part
from onnxjit.plan.outline import outline
from onnxjit.providers.assignment import all_on_cpu
from onnxjit.providers.session import divide
from onnxjit.runtime.program import Ending
from onnxjit.runtime.variant import Feed, NeedsFeed, Outline
from onnxjit.tensor import Tensor
from onnxjit.tensor.core import Parameter
from onnxjit.tensor.scope import Check


class Analysis:
    """`shapes` are those of inputs, with None where the compiler's typical size will do.

    `make_feed` is called only if the model cannot be compiled without seeing its inputs.
    Of `options`, only the providers and their options count.
    """

    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Outline],
        make_feed: Callable[[], Feed],
        options: SessionOptions,
    ) -> None:
        require_support(model.ir)
        self.target = targets.default()
        is_divided = providers_before_cpu(options.config_entries)
        self._assigned = divide(model, options).subgraphs if is_divided else all_on_cpu(model.ir)
        self._rewrites = optimize_for_cpu(model)
        self._model, self._shapes = model, dict(shapes)
        self._notes: list[str] = []
        feed = None
        try:
            fits = self._trace(feed, speculate=True)
        except NeedsFeed:
            feed = make_feed()
            self._shapes |= {name: x.shape for name, x in feed.items() if hasattr(x, "shape")}
            self._notes.append("The code depends on the inputs; others may get another program.")
            fits = self._trace(feed, speculate=True)
        if not fits:
            self._notes.append("These sizes fail a guard, so this is the general program.")
            self._trace(feed, speculate=False)
        self._choose_open_sizes()

    def report(self, title: str, *, parallel: bool) -> Report:
        describer = Describer(
            in_one_part(self._procedure, self._sizes), self._groups, self._buffer_names
        )
        whole = Describer(self._sizes, {}, {})
        weights = {b for step in self.steps for b in step.buffers if b.home is S.Home.WEIGHT}
        declined = defaultdict(list)
        for (rule, node), reason in self._rewrites.declined.items():
            declined[f"{rule}: {reason}"].append(node)
        hosted = (s for s in (*self.steps, *self._endings) if isinstance(s, S.CallHost | Ending))
        partitions = [
            Partition(
                each.ep_name, [(f"{n.op_type} node {n.name!r}", n.reason) for n in each.nodes]
            )
            for each in self._assigned
        ]
        outlined = outline(self._procedure, parallel=parallel, sizes=self._sizes)
        return Report(
            model=title,
            cpu=self.target.cpu,
            inputs={name: whole.spell(x) for name, x in self._inputs.items()},
            notes=[*self._notes, *self._notes_on_sizes()],
            partitions=partitions,
            plan=describer.plan("Model", outlined),
            weight_bytes=sum(describer.measure(buffer.nbytes) for buffer in weights),
            declined_rewrites=dict(declined),
            guards=find_guards(self._inputs, self._checks),
            host_steps=[step.origin for step in hosted],
        )

    def _trace(self, feed: Feed | None, *, speculate: bool) -> bool:
        """Whether the sizes pass the guards. Only then is the model lowered."""
        with specialized(self._model, feed, speculate=speculate) as traced:
            self._inputs: dict[str, Tensor] = {
                x.op.name: x for x in traced.block.parameters if isinstance(x.op, Parameter)
            }
            given = {
                (size, actual)
                for name, x in self._inputs.items()
                for size, actual in zip(x.shape, self._shapes.get(name, ()), strict=False)
                if isinstance(size, Symbol) and actual is not None
            }
            self._sizes = dict(given)
            guards = (check for check in traced.block.checks if check.error is None)
            fits = len(given) == len(self._sizes) and not any(map(self._fails, guards))
            if fits:
                self._lower(traced)
            return fits

    def _lower(self, traced: Traced) -> None:
        block, self._endings = split_endings(traced.block)
        with recording_groups() as groups:
            procedure = self._procedure = lower_for(block, self.target)
        self.steps = [inner for step in procedure.steps for inner in S.with_nested(step)]
        """Those of branches and loops too."""
        bodies = (body for step in self.steps for body in S.bodies_of(step))
        self._checks = [check for each in (procedure, *bodies) for check in each.checks]
        self._groups = match_groups(self.steps, groups)
        outputs = {
            x: str(output.name)
            for output in self._model.ir.graph.outputs
            for x in tensors_in(traced.values[output])
        }
        buffers = (port.buffer for port in (*procedure.parameters, *procedure.results))
        names = (*self._inputs, *(outputs.get(x, "") for x in block.results))
        self._buffer_names = dict(zip(buffers, names, strict=True))

    def _choose_open_sizes(self) -> None:
        """They take typical values; but of two that must be equal, the first input's counts."""
        conditions = {check.condition for check in self._checks}
        sizes = (size for x in self._inputs.values() for size in x.shape)
        symbols = dict.fromkeys([*self._sizes, *(s for s in sizes if isinstance(s, Symbol))])
        for first, second in itertools.combinations(symbols, 2):
            if second not in self._sizes and dims.equal(first, second) in conditions:
                self._sizes[second] = self._sizes.get(first, dims.typical(first))
        self._sizes = {symbol: dims.typical(symbol) for symbol in symbols} | self._sizes

    def _fails(self, check: Check) -> bool:
        return dims.substitute(check.condition, self._sizes) == 0

    def _notes_on_sizes(self) -> Iterator[str]:
        if failed := next(filter(self._fails, self._checks), None):
            parts = (
                dims.substitute(p, self._sizes) if isinstance(p, Dim) else p for p in failed.message
            )
            yield f"At these sizes, {''.join(map(str, parts))}. Give others with --dim or --shape."
        if any(step.defines for step in self.steps):
            yield "Some sizes depend on data. The figures take typical values for those."
        if (batch := self._procedure.batch) is not None:
            part, total = in_one_part(self._procedure, self._sizes)[batch], self._sizes[batch]
            if part < total:
                yield f"The batch runs in parts of {part}. The figures are those of one part."
