"""`onnxjit bench --profile`: where a run's time goes, and what the machine could do at best."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.table import Column, Table

from onnxjit.cli import common
from onnxjit.jit import F32, U8
from onnxjit.jit import target as targets
from onnxjit.kernels.base import Kernel
from onnxjit.kernels.peaks import MultiplyAdds, ReadMemory
from onnxjit.lower.steps import Buffer, Home, Launch
from onnxjit.options import SessionOptions
from onnxjit.programs import Programs
from onnxjit.runtime import memory
from onnxjit.runtime.feeds import check_feed
from onnxjit.runtime.frame import Tally
from onnxjit.runtime.profile import Profile, nodes_of
from onnxjit.runtime.program import KernelStep
from onnxjit.runtime.threads import MOST_THREADS
from onnxjit.trials import BareSteps

_RUNS = range(3, 1000)
_BEYOND_THE_CACHES = 512 << 20
_PEAK_TRIALS = 8


@dataclass(frozen=True)
class Peaks:
    gigaflops: float
    gigabytes_per_second: float


def profile_table(model: Path, feed: Mapping[str, Any], threads: int, seconds: float) -> Table:
    """A row for each kernel, the slowest first. Steps that share their code share a row."""
    profiles = _profile_runs(model, feed, threads, seconds)
    medians = np.median([profile.tallies for profile in profiles], axis=0)
    kernels: dict[str, list[int]] = {}
    for number, step in enumerate(profiles[0].steps):
        if medians[number, Tally.CALLS]:
            kernels.setdefault(step.kernel, []).append(number)
    totals = {kernel: medians[numbers].sum(0) for kernel, numbers in kernels.items()}
    whole, peaks = medians.sum(0), measure_peaks(threads)

    headings = "calls", "time", "share", "tasks", "GFLOP/s", "GB/s"
    figures = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    table = Table(
        Column("kernel", no_wrap=True), *figures, Column("nodes", overflow="fold"), box=None
    )
    for kernel in sorted(kernels, key=lambda kernel: -totals[kernel][Tally.NANOSECONDS]):
        steps = [profiles[0].steps[number] for number in kernels[kernel]]
        table.add_row(steps[0].kind, *_figures(totals[kernel], whole), _nodes(steps))
    if kernels:
        table.add_row("all", *_figures(whole, whole), style="bold")
    limits = f"{peaks.gigaflops:.1f}", f"{peaks.gigabytes_per_second:.1f}"
    table.add_row("peak", "", "", "", "", *limits, "float32, memory", style="bold")
    return table


def measure_peaks(threads: int) -> Peaks:
    target, data = targets.default(), memory.allocate(_BEYOND_THE_CACHES).view(F32)
    data[:] = 0.5  # pages that were never written are all one page
    arithmetic = _best_tally(MultiplyAdds(target), data, target, threads)
    reading = _best_tally(ReadMemory(target, data.size), data, target, threads)
    return Peaks(
        arithmetic[Tally.OPERATIONS] / arithmetic[Tally.NANOSECONDS],
        reading[Tally.BYTES] / reading[Tally.NANOSECONDS],
    )


def _profile_runs(
    model: Path, feed: Mapping[str, Any], threads: int, seconds: float
) -> list[Profile]:
    programs = Programs(model, SessionOptions(intra_op_num_threads=threads, enable_profiling=True))
    checked, deadline = check_feed(programs.signature, feed), time.perf_counter() + seconds
    for count in range(1, _RUNS.stop):
        programs.run(checked)
        if count >= _RUNS.start and time.perf_counter() > deadline:
            break
    return [profile for _, profile in programs.recorder.runs]


def _best_tally(
    kernel: Kernel, data: NDArray[Any], target: targets.Target, threads: int
) -> list[int]:
    arrays = {
        Buffer(Home.GIVEN, x.nbytes): x for x in (data.view(U8), memory.allocate(4 * MOST_THREADS))
    }
    steps = BareSteps([Launch(kernel, tuple(arrays), ())], arrays, {}, target, threads)
    tallies = (steps.run()[0].tolist() for _ in range(_PEAK_TRIALS))
    return min(tallies, key=lambda tally: tally[Tally.NANOSECONDS])  # type: ignore[no-any-return]


def _figures(tally: NDArray[np.float64], whole: NDArray[np.float64]) -> list[str]:
    nanoseconds = max(tally[Tally.NANOSECONDS], 1)
    return [
        f"{tally[Tally.CALLS]:.0f}",
        common.spell_duration(nanoseconds / 1e9),
        f"{nanoseconds / max(whole[Tally.NANOSECONDS], 1):.1%}",
        f"{tally[Tally.TASKS] / tally[Tally.CALLS]:.0f}",
        f"{tally[Tally.OPERATIONS] / nanoseconds:.1f}" if tally[Tally.OPERATIONS] else "",
        f"{tally[Tally.BYTES] / nanoseconds:.1f}",
    ]


def _nodes(steps: list[KernelStep]) -> str:
    """The first step's operators and its last node, by which it can be found in the model."""
    nodes = nodes_of(steps[0])
    if not nodes:
        return ""
    operators = " ".join(dict.fromkeys(operator for operator, _ in nodes))
    others = f" and {len(steps) - 1} more" * (len(steps) > 1)
    return f"{operators} ({nodes[-1][1]}{others})"
