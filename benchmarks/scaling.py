"""How far each model's plan could use many cores, judged from its steps' numbers of tasks.

Each step is timed on one thread. With more, it is taken to last as long as its busiest thread's
tasks. That leaves out barriers and memory, so it is a bound, and needs no large machine.
"""

import argparse
from pathlib import Path

import numpy as np

from onnxjit.options import SessionOptions
from onnxjit.programs import Programs
from onnxjit.runtime.feeds import check_feed
from onnxjit.runtime.frame import Tally

THREADS = 4, 16, 64


def tallies(model: Path, feed: Path, threads: int, runs: int) -> np.ndarray:
    """For each step that ran, the least of several runs."""
    programs = Programs(model, SessionOptions(intra_op_num_threads=threads, enable_profiling=True))
    for _ in range(runs):
        programs.run(check_feed(programs.signature, dict(np.load(feed))))
    steps = np.min([profile.tallies for _, profile in programs.recorder.runs], axis=0)
    return steps[steps[:, Tally.CALLS] > 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODELS_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="+")
    args = parser.parse_args()
    print(f"| Case | {' | '.join(f'{threads} threads' for threads in THREADS)} |")
    print(f"|---|{'--:|' * len(THREADS)}")
    for name in args.names:
        model = args.models / name / "model.onnx"
        for feed in sorted(model.parent.glob("feeds/*.npz")):
            times, cells = tallies(model, feed, 1, runs=4)[:, Tally.NANOSECONDS], []
            for threads in THREADS:
                steps = tallies(model, feed, threads, runs=1)
                tasks = np.maximum(steps[:, Tally.TASKS] / steps[:, Tally.CALLS], 1)
                cells.append(
                    f"{times.sum() / (times * np.ceil(tasks / threads) / tasks).sum():.1f}×"
                )
            print(f"| {name} {feed.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
