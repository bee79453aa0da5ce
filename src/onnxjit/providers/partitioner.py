"""Letting one provider take its share of a model."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.graph.order import Scheduler, describe, subgraphs_of
from onnxjit.ops import registry
from onnxjit.ops.channels_last import LAYOUT_SENSITIVE
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.layout.arrange import arrange, ask_for_channels_last
from onnxjit.optimize.nodes import graph_of, is_standard
from onnxjit.providers import steps
from onnxjit.providers.assignment import AssignedSubgraph, assigned
from onnxjit.providers.extract import Cut, Extract, with_bodies
from onnxjit.providers.groups import largest_groups
from onnxjit.providers.interface import Provider
from onnxjit.providers.policy import Policy
from onnxjit.providers.survey import Survey

NO_FALLBACK = "session.disable_cpu_ep_fallback"


@dataclass
class Ledger:
    """What the providers of a session have made of its model so far."""

    may_fall_back: bool
    taken: list[AssignedSubgraph] = field(default_factory=list)
    refusals: defaultdict[ir.Node, dict[str, str]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """For each node, each provider's reason."""

    def fall_back(self, problem: str, failure: Exception) -> None:
        if isinstance(failure, errors.InvalidArgument):
            raise failure
        message = f"{problem}: {summary(failure)}"
        if not self.may_fall_back:
            raise errors.EPFail(f"{message} ({NO_FALLBACK} is set)") from failure
        warnings.warn(f"{message}. Falling back to the next provider.", UserWarning, stacklevel=2)


class Partitioner:
    def __init__(
        self, editor: Editor, name: str, provider: Provider, policy: Policy, ledger: Ledger
    ) -> None:
        self._editor, self._ledger = editor, ledger
        self._name, self._provider, self._policy = name, provider, policy
        self._survey = Survey(editor)

    def run(self) -> None:
        editor = self._editor
        if self._provider.layout == "NHWC":
            nodes = self._supported_within(editor.model.graph)
            turned = [node for node in nodes if is_standard(node, *LAYOUT_SENSITIVE)]
            ask_for_channels_last(editor, dict.fromkeys(turned, registry.CHANNELS_LAST))
            arrange(editor)
            self._survey = Survey(editor)
        self._divide(editor.model.graph)

    def _divide(self, graph: ir.Graph) -> None:
        """The bodies of the branches and loops that are not taken whole get their own turn."""
        schedule = Scheduler()
        nodes = schedule(graph).nodes
        sources = {
            node: [p for v in schedule.reads(node) if (p := v.producer()) and p.graph is graph]
            for node in nodes
        }
        supported = set(self._supported(graph))
        groups = largest_groups(sources, supported)
        verdicts = [self._against_group(group, supported) for group in groups]
        for group, reason in zip(groups, verdicts, strict=True):
            if reason := reason or self._compile(group):
                self._refuse(group, reason)
        for node in nodes:
            for body in subgraphs_of(node) if node.graph is graph else ():
                self._divide(body)

    def _supported_within(self, graph: ir.Graph) -> Iterator[ir.Node]:
        yield from self._supported(graph)
        for node in graph:
            for body in subgraphs_of(node):
                yield from self._supported_within(body)

    def _supported(self, graph: ir.Graph) -> list[ir.Node]:
        candidates = []
        for node in Scheduler()(graph).nodes:
            if self._editor.is_exit(node) or node.domain == steps.DOMAIN:
                continue
            if reason := self._against_node(node):
                self._refuse([node], reason)
            else:
                candidates.append(node)
        return self._ask(candidates)

    def _ask(self, nodes: Sequence[ir.Node]) -> list[ir.Node]:
        if not nodes:
            return []
        try:
            subgraph = Extract(self._editor, Cut(self._editor, nodes)).subgraph(self._survey)
            declined = self._provider.decline(subgraph)
        except errors.InvalidArgument:
            raise
        except Exception as failure:
            if half := len(nodes) // 2:
                return [*self._ask(nodes[:half]), *self._ask(nodes[half:])]
            self._refuse(nodes, summary(failure))
            return []
        offers = dict(zip(nodes, subgraph.nodes, strict=True))
        for node, offer in offers.items():
            if offer.name in declined:
                self._refuse([node], declined[offer.name])
        return [node for node, offer in offers.items() if offer.name not in declined]

    def _against_node(self, node: ir.Node) -> str | None:
        facts = self._editor.facts
        if reason := self._policy.against_node(node, self._survey):
            return reason
        tensors = [facts.tensor(v) for v in (*Scheduler().reads(node), *node.outputs)]
        if any(x is None or x.dtype == T.OBJECT for x in tensors):
            return "its values are not all numeric tensors of known ranks"
        if node.op_identifier() in self._editor.model.functions:
            return "it calls a function that cannot be inlined"
        if facts.may_be_random(node):
            return "it may draw random numbers"
        domains = {inner.domain for inner in with_bodies(node)}
        if self._provider.layout == "NHWC":
            domains.discard(registry.CHANNELS_LAST)
        if any(domain.startswith("onnxjit.") for domain in domains):
            return "it is, or holds, an operator of onnxjit's own"
        return None

    def _against_group(self, group: Sequence[ir.Node], supported: set[ir.Node]) -> str | None:
        survey, cut = self._survey, Cut(self._editor, group)
        if not cut.outputs or all(map(survey.is_free, group)):
            return "its group leaves no work for a run"
        if reason := self._policy.against_size(group):
            return reason
        members = {inner for node in group for inner in with_bodies(node)}
        is_island = any(n not in members and not survey.is_free(n) for n in survey.operations)
        if not is_island or not self._ledger.may_fall_back:
            return None
        copied = [*cut.inputs, *cut.outputs]
        if self._provider.device is not None:
            copied = [v for v in copied if not supported.issuperset([v.producer(), *v.consumers()])]
        operations = sum(survey.operations[node] for node in group)
        return self._policy.against_island(operations, survey.nbytes(copied))

    def _compile(self, group: Sequence[ir.Node]) -> str | None:
        """Put one node in the group's place, or say why not."""
        editor, ledger, cut = self._editor, self._ledger, Cut(self._editor, group)
        try:
            extract = Extract(editor, cut)
            subgraph = extract.subgraph(self._survey)
            engine = self._provider.compile(subgraph)
        except Exception as failure:
            what = f"the {len(group)} nodes from {describe(group[0])}"
            ledger.fall_back(f"{self._name} cannot compile {what}", failure)
            return f"its group failed to compile: {summary(failure)}"
        name = f"{self._name}_{len(ledger.taken)}"
        nodes = (n for node in group for n in with_bodies(node) if not editor.is_exit(n))
        ledger.taken.append(
            AssignedSubgraph(self._name, tuple(assigned(n, f"supported, in {name}") for n in nodes))
        )
        partition = steps.Partition(
            self._name, self._provider.device, engine, extract.model, subgraph.inputs
        )
        attribute = steps.as_attribute(partition)
        results = [ir.Value(name=value.name) for value in cut.outputs]
        editor.import_domain(steps.DOMAIN, 1)
        graph_of(group[0]).append(
            ir.Node(
                steps.DOMAIN, steps.PARTITION, cut.inputs, [attribute], outputs=results, name=name
            )
        )
        for old, new in zip(cut.outputs, results, strict=True):
            editor.facts.learn_twin(new, old)
            old.replace_all_uses_with(new)
        editor.prune(cut.outputs)
        return None

    def _refuse(self, nodes: Sequence[ir.Node], reason: str) -> None:
        for node in nodes:
            self._ledger.refusals[node][self._name] = reason


def summary(failure: Exception) -> str:
    return " ".join(str(failure).split()).rstrip(".") or type(failure).__name__
