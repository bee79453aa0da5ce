"""Fuzz the model readers, the compiler and the generated code. docs/limits.md describes it.

Cases run in child processes, under caps on memory and time. One passes if it ends with
results or with one of onnxjit's errors.
"""

import argparse
import collections
import contextlib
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
WALL_SECONDS = 600
"""Catches deadlocks, which use no CPU time."""
CASES_OF_A_WORKER = 100


def address_space(process="self"):
    return int(Path(f"/proc/{process}/statm").read_text().split()[0]) * resource.getpagesize()


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (address_space() + MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def serve(connection, parents_end, folder):
    """A worker. Each case is saved first, since a crash leaves no time for that."""
    parents_end.close()  # so that it ends with its parent
    cap_memory()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    while True:
        path = folder / f"{connection.recv()}.pickle"
        with path.with_suffix(".log").open("w") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        signal.alarm(WALL_SECONDS)
        cases.limit_time()
        if not path.exists():
            path.write_bytes(pickle.dumps(cases.generate(path.stem)))
        case = pickle.loads(path.read_bytes())
        print(case.story, file=sys.stderr, flush=True)
        connection.send(case.attempt())


class Worker:
    def __init__(self, folder):
        self.folder, self.names = folder, []
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(
            target=serve, args=(theirs, self.connection, folder), daemon=True
        )
        self.process.start()
        theirs.close()

    def give(self, name):
        self.names.append(name)
        self.connection.send(name)

    def is_fit(self):
        """A heap that one case has grown may never shrink, and would starve the next cases."""
        if not self.process.is_alive() or len(self.names) >= CASES_OF_A_WORKER:
            return False
        return address_space(self.process.pid) - address_space() < MOST_BYTES // 8

    def outcome(self):
        """One of `cases.OUTCOMES`, or else what went wrong."""
        with contextlib.suppress(EOFError):
            return self.connection.recv()
        self.process.join()
        code = self.process.exitcode
        log = (self.folder / f"{self.names[-1]}.log").read_text("latin-1")
        if code == -signal.SIGPROF:
            return "long run" if cases.is_excused(log) else "hang"
        return signal.Signals(-code).name if code < 0 else log.strip().splitlines()[-1][:200]


def run_all(names, folder, count):
    """Yields each case's name and outcome."""
    busy, idle = {}, []
    while True:
        for name in itertools.islice(names, count - len(busy)):
            worker = idle.pop() if idle else Worker(folder)
            worker.give(name)
            busy[worker.connection] = worker
        if not busy:
            return
        for worker in map(busy.pop, multiprocessing.connection.wait(busy)):
            yield worker.names[-1], worker.outcome()
            if worker.is_fit():
                idle.append(worker)
            else:
                worker.process.kill()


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
