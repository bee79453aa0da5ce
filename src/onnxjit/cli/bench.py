"""`onnxjit bench`."""

import functools
import gc
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from onnxjit.cli import common
from onnxjit.cli.inputs import make_feed
from onnxjit.cli.peers import PEERS, Runner, import_peer
from onnxjit.runtime.threads import available_cores

_LEAST_RUNS = 5
_SETTLING_SECONDS = 0.2
"""Long enough for the last engine's threads to stop spinning."""


@dataclass(frozen=True)
class _Timing:
    load: float
    median: float
    best: float
    outputs: Sequence[Any]


def bench(
    model: common.ModelPath,
    against: Annotated[
        str, typer.Option(metavar="ENGINES", help="Any of onnxruntime,openvino.")
    ] = "",
    files: common.InputFiles = None,
    dimensions: common.Dimensions = None,
    shapes: common.Shapes = None,
    threads: common.Threads = 0,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each engine.")] = 2,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The greatest relative difference that counts as equal.")
    ] = 1e-3,
    profile: Annotated[
        bool, typer.Option("--profile", help="List the kernels, with their times and rates.")
    ] = False,
) -> None:
    """Time a model, and compare its speed and its answers with those of other engines."""
    peers = {name: import_peer(name) for name in filter(None, against.split(","))}
    threads = threads or available_cores()
    start = time.perf_counter()
    session = common.open_session(model, threads)
    load = time.perf_counter() - start
    feed = make_feed(session.get_inputs(), files, dimensions, shapes)
    own = _time(functools.partial(session.run, None), feed, seconds, load)

    title = f"{model.name}, {threads} thread{'s' * (threads > 1)}"
    table = Table("engine", "load", "median", "best", "speedup", "answers", title=title, box=None)
    table.add_row("onnxjit", *_durations(own))
    agree = True
    for name, module in peers.items():
        try:
            peer = _time_peer(functools.partial(PEERS[name], module, model, threads), feed, seconds)
        except Exception as failure:  # each has exception classes of its own
            table.add_row(name, "", "", "", "", f"failed: {' '.join(str(failure).split())[-200:]}")
            continue
        distance = difference(own.outputs, peer.outputs)
        agree &= distance <= tolerance
        verdict = f"{'same' if distance <= tolerance else 'DIFFERENT'} ({distance:.1e})"
        table.add_row(name, *_durations(peer), f"{peer.median / own.median:.2f}x", verdict)
    common.print_out(table)
    if profile:
        from onnxjit.cli.profile import profile_table  # which imports the compiler

        common.print_out("")
        common.print_out(profile_table(model, feed, threads, seconds))
    if not agree:
        raise typer.Exit(1)


def difference(got: Any, want: Any) -> float:
    """The relative L2 error of the worst tensor, or its share of unequal elements."""
    if isinstance(want, Mapping):
        if not isinstance(got, Mapping) or got.keys() != want.keys():
            return math.inf
        return difference(np.array([got[key] for key in want]), np.array(list(want.values())))
    if isinstance(want, list | tuple):
        return (
            max(map(difference, got, want, strict=True), default=0.0)
            if len(got) == len(want)
            else math.inf
        )
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return math.inf
    if "float" not in want.dtype.name:
        return float(np.mean(got != want)) if want.size else 0.0
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    # The floor keeps an output that is all but zero from magnifying its rounding.
    scale = max(float(np.linalg.norm(want[finite])), 1e-2 * math.sqrt(max(want.size, 1)))
    return float(np.linalg.norm(got[finite] - want[finite])) / scale


def _time_peer(
    open_model: Callable[[], Runner], feed: Mapping[str, Any], seconds: float
) -> _Timing:
    """Only one peer is alive at a time, so that none takes cores from another."""
    gc.collect()
    time.sleep(_SETTLING_SECONDS)
    start = time.perf_counter()
    runner = open_model()
    return _time(runner, feed, seconds, time.perf_counter() - start)


def _time(runner: Runner, feed: Mapping[str, Any], seconds: float, load: float) -> _Timing:
    outputs = runner(feed)
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < _LEAST_RUNS:
        runner(feed)
        durations.append(time.perf_counter() - start)
    return _Timing(load, statistics.median(durations), min(durations), outputs)


def _durations(timing: _Timing) -> list[str]:
    return list(map(common.spell_duration, (timing.load, timing.median, timing.best)))
