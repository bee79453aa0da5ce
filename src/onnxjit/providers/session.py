"""Dividing a model among the providers that a session's options name."""

import pkgutil
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxjit import errors
from onnxjit.environment import CPU_PROVIDER, installed_providers, providers_before_cpu
from onnxjit.graph.load import Model
from onnxjit.graph.order import describe
from onnxjit.graph.validate import require_support
from onnxjit.ops import registry
from onnxjit.optimize import redundancy
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.pipeline import editing
from onnxjit.optimize.rules import Report, sweep
from onnxjit.options import SessionOptions
from onnxjit.providers import steps
from onnxjit.providers.assignment import AssignedSubgraph, assigned
from onnxjit.providers.interface import Backend, Provider
from onnxjit.providers.partitioner import NO_FALLBACK, Ledger, Partitioner
from onnxjit.providers.policy import Policy
from onnxjit.providers.settings import Settings
from onnxjit.providers.survey import Survey

_FOLDING = (redundancy.drop_unused, redundancy.fold_constants, redundancy.inline_constant_if)


@dataclass(frozen=True)
class Division:
    providers: dict[str, Provider]
    """Those before the CPU that could be started."""
    subgraphs: list[AssignedSubgraph]
    """One for each partition, and then one for all that is left to the CPU."""
    leaves_work: bool
    """Whether any of the CPU's nodes has code to run."""


def divide(model: Model, options: SessionOptions) -> Division:
    """Rewrite `model` in place, so that each partition is one node."""
    require_support(model.ir)
    ledger = Ledger(may_fall_back=options.config_entries.get(NO_FALLBACK) != "1")
    started = {
        name: pair
        for name in providers_before_cpu(options.config_entries)
        if (pair := _start(name, options, ledger))
    }
    _inline_functions(model)
    with editing(model) as editor:
        sweep(editor, _FOLDING, (), Report())
        for name, (provider, policy) in started.items():
            Partitioner(editor, name, provider, policy, ledger).run()
        rest, leaves_work = _left_to_cpu(editor, ledger)
    providers = {name: provider for name, (provider, _) in started.items()}
    return Division(providers, [*ledger.taken, *([rest] if rest.nodes else [])], leaves_work)


def hand_over(model: Model, division: Division) -> Backend | None:
    """If one backend has all of the work, the model is traced for it alone, with no host steps."""
    nodes = [node for node in model.ir.graph if node.domain == steps.DOMAIN]
    partitions = [node.attributes["partition"].value for node in nodes]
    engines = {partition.engine for partition in partitions}
    if division.leaves_work or len(engines) != 1 or not isinstance(only := engines.pop(), Backend):
        return None
    for node, partition in zip(nodes, partitions, strict=True):
        node.attributes["partition"] = steps.as_attribute(replace(partition, is_inlined=True))
    return only


def _inline_functions(model: Model) -> None:
    """So that their nodes are offered, and excluded, like any others.

    A call that cannot be inlined, as for another opset, stays on the CPU.
    """
    if model.ir.functions:
        with suppress(ir.passes.PassError, ir.passes.InvariantError, ValueError):
            InlinePass(lambda f: (f.domain, f.name) not in registry.DEFINITIONS)(model.ir)


def _start(name: str, options: SessionOptions, ledger: Ledger) -> tuple[Provider, Policy] | None:
    installed = installed_providers()
    if name not in installed:
        known = ", ".join([*installed, CPU_PROVIDER])
        raise errors.InvalidArgument(f"the provider {name!r} is not available: choose from {known}")
    settings = Settings.among(options.config_entries, name, options.intra_op_num_threads)
    try:
        provider: Provider = pkgutil.resolve_name(installed[name])(settings)
    except Exception as failure:
        ledger.fall_back(f"{name} cannot start", failure)
        return None
    policy = Policy(provider, settings)
    if settings.unread:
        message = f"{name} ignores these options: {', '.join(sorted(settings.unread))}."
        warnings.warn(message, UserWarning, stacklevel=2)
    return provider, policy


def _left_to_cpu(editor: Editor, ledger: Ledger) -> tuple[AssignedSubgraph, bool]:
    survey, nodes, has_work = Survey(editor), [], False
    for node in editor.nodes():
        if node.domain == steps.DOMAIN:
            continue
        refusals = (f"{provider}: {why}" for provider, why in ledger.refusals[node].items())
        reason = "; ".join(refusals) or "no other provider was offered it"
        has_work |= not survey.is_free(node)
        if has_work and not ledger.may_fall_back:
            problem = f"{describe(node)} is left to the CPU, but {NO_FALLBACK} is set ({reason})"
            raise errors.Fail(problem)
        nodes.append(assigned(node, reason))
    return AssignedSubgraph(CPU_PROVIDER, tuple(nodes)), has_work
