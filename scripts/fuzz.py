"""Fuzz the model readers, the compiler and the generated code. docs/limits.md describes it.

Each case runs in a process of its own, under caps on memory and time. It passes if it ends with
results or with one of onnxjit's errors.
"""

import argparse
import collections
import faulthandler
import gc
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"ONNXJIT_CACHE_MIB": "0", "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fuzzing import cases, seeds

MOST_BYTES = 3 << 30
"""Of address space, on top of what the process starts with."""
CPU_SECONDS = 20
WALL_SECONDS = 600
"""Catches deadlocks, which use no CPU time."""


def cap_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def attempt(name, folder):
    """In a child. The case is saved first, since a crash leaves no time for that."""
    with (folder / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    cap_memory()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.alarm(WALL_SECONDS)
    path = folder / f"{name}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(cases.generate(name)))
    case = pickle.loads(path.read_bytes())
    print(case.story, file=sys.stderr, flush=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    sys.exit(cases.OUTCOMES.index(case.attempt()) + 100)


def outcome_of(exit_code, log):
    """One of `cases.OUTCOMES`, or else what went wrong."""
    if exit_code >= 100:
        return cases.OUTCOMES[exit_code - 100]
    if exit_code == -signal.SIGPROF:
        return "long run" if cases.is_excused(log) else "hang"
    return signal.Signals(-exit_code).name if exit_code < 0 else log.strip().splitlines()[-1][:200]


def run_all(names, folder, workers):
    """Yields each case's name and outcome."""
    running = {}
    while True:
        for name in itertools.islice(names, workers - len(running)):
            child = multiprocessing.get_context("fork").Process(target=attempt, args=(name, folder))
            child.start()
            running[child.sentinel] = name, child
        if not running:
            return
        for sentinel in multiprocessing.connection.wait(running):
            name, child = running.pop(sentinel)
            child.join()
            yield name, outcome_of(child.exitcode, (folder / f"{name}.log").read_text("latin-1"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--finds", type=Path, default=Path(tempfile.gettempdir(), "onnxjit-finds"))
    parser.add_argument("--replay", action="store_true", help="run the saved finds again")
    options = parser.parse_args()
    folder = options.finds
    folder.mkdir(0o700, parents=True, exist_ok=True)
    seeds.warm_up()
    gc.freeze()  # or each child would copy every page that a collection touches

    end = time.monotonic() + 60 * options.minutes
    numbers = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())
    names = (f"{options.seed}-{number}" for number in numbers)
    if options.replay:
        names = iter(sorted(path.stem for path in folder.glob("*.pickle")))
    counts = collections.Counter()
    for name, outcome in run_all(names, folder, options.workers):
        if outcome in cases.OUTCOMES:
            counts[outcome] += 1
            for suffix in (".pickle", ".log"):
                (folder / name).with_suffix(suffix).unlink()
        else:
            counts["found"] += 1
            print(f"{folder / name}.log: {outcome}", flush=True)
        if counts.total() % 500 == 0:
            print(dict(counts), flush=True)
    print(f"{counts.total()} cases: {dict(counts)}")
    return bool(counts["found"])


if __name__ == "__main__":
    sys.exit(main())
