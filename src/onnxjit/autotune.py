"""Tuning all the kernels of a traced model, at the sizes of one feed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from onnxjit.dims import Symbol
from onnxjit.jit import Target
from onnxjit.lower.tunable import Site
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.program import Program
from onnxjit.tensor import Array, Block
from onnxjit.tensor.core import Parameter
from onnxjit.trials import KernelBench
from onnxjit.tuning import DEFAULT, Trial, Tuner, Winners, hold_contest
from onnxjit.tuning.observer import Observer
from onnxjit.tuning.results import merged

_SECONDS_FOR_THE_WHOLE = 2


def autotune(
    block: Block,
    arguments: Mapping[str, Array],
    compile_with: Callable[[Tuner], Program],
    target: Target,
    threads: int,
    known: Winners,
    seconds_each: float,
    observer: Observer,
) -> Winners:
    """Winners for all kernels. If the model is no faster with the new ones, the defaults win."""
    untuned: set[str] = set()

    def take_note(site: Site, _: Any) -> dict[str, Trial]:
        untuned.add(site.signature)
        return {}

    before = compile_with(Tuner(merged(known), take_note))
    old = _WholeModel(Executor(before, threads), arguments)
    old.seconds()  # which raises if the feed does not fit
    if not untuned:
        return {}
    observer.begin(len(untuned))
    bench = KernelBench(target, threads, _sizes(block, arguments), before.data.nbytes)

    def while_there_is_time(site: Site, candidates: Any) -> dict[str, Trial]:
        return bench(site, candidates) if observer.has_time() else {}

    tuner = Tuner(merged(known), while_there_is_time, seconds_each, observer.contest)
    new = _WholeModel(Executor(compile_with(tuner), threads), arguments)
    _, entries = hold_contest({"old": old, "new": new}, _SECONDS_FOR_THE_WHOLE)
    observer.end(entries["old"].seconds, entries["new"].seconds)
    if entries["new"].seconds < entries["old"].seconds:
        return tuner.winners
    return {operation: dict.fromkeys(named, DEFAULT) for operation, named in tuner.winners.items()}


@dataclass
class _WholeModel:
    executor: Executor
    arguments: Mapping[str, Array]

    def answer(self) -> list[Array]:
        """Each kernel has been checked. A whole model may be random, or amplify their rounding."""
        return []

    def seconds(self) -> float:
        self.executor.run(self.arguments)  # the other program has just been in the caches
        start = time.perf_counter()
        self.executor.run(self.arguments)
        return time.perf_counter() - start


def _sizes(block: Block, arguments: Mapping[str, Array]) -> dict[Symbol, int]:
    return {
        size: actual
        for parameter in block.parameters
        if isinstance(parameter.op, Parameter)
        for size, actual in zip(parameter.shape, arguments[parameter.op.name].shape, strict=True)
        if isinstance(size, Symbol)
    }
