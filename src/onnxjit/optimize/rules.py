"""What a rule is, and the sweep that applies rules to every node."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.graph.order import describe
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import is_standard, is_used


@dataclass(frozen=True)
class Declined:
    """The node looks like a match, but is none."""

    reason: str


type Outcome = Sequence[ir.Value | None] | Declined | None
"""A replacement for each output, a refusal, or None where the rule has nothing to say."""
type Rewrite = Callable[[Editor, ir.Node], Outcome]


@dataclass(frozen=True)
class Rule:
    name: str
    """As `disabled_optimizers` spells it: ONNX Runtime's name, where that has such a rule."""
    operators: Collection[str]
    """The standard operators that it looks at. With none, it looks at every node."""
    rewrite: Rewrite


def rule(name: str, *operators: str) -> Callable[[Rewrite], Rule]:
    return lambda rewrite: Rule(name, operators, rewrite)


@dataclass(frozen=True)
class Census:
    nodes: int = 0
    transposes: int = 0
    transposed_bytes: int = 0
    """At typical sizes, where sizes are dynamic."""


@dataclass
class Report:
    before: Census = field(default_factory=Census)
    after: Census = field(default_factory=Census)
    applied: Counter[str] = field(default_factory=Counter)
    declined: dict[tuple[str, str], str] = field(default_factory=dict)
    """The reason, by rule and node."""


def sweep(editor: Editor, rules: Sequence[Rule], disabled: Collection[str], report: Report) -> None:
    """Give each node to the rules in turn, for as long as it lasts."""
    enabled = [candidate for candidate in rules if candidate.name not in disabled]
    for node in editor.nodes():
        for candidate in enabled:
            if node.graph is None or not node.outputs:
                break
            if not candidate.operators or is_standard(node, *candidate.operators):
                _apply(editor, candidate, node, report)


def _apply(editor: Editor, candidate: Rule, node: ir.Node, report: Report) -> None:
    try:
        outcome = candidate.rewrite(editor, node)
    except T.NotStatic:
        outcome = Declined("a setting is known only at run time")
    if isinstance(outcome, Declined):
        report.declined[candidate.name, describe(node)] = outcome.reason
    elif outcome is not None:
        report.applied[candidate.name] += 1
        report.declined.pop((candidate.name, describe(node)), None)
        for old, new in zip(node.outputs, outcome, strict=False):
            if new is not None and is_used(old):
                old.replace_all_uses_with(new)
        editor.prune([*node.outputs, *outcome])
