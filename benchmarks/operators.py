"""Time single operators beside ONNX Runtime, on one thread, at a small size and a large one.

Each model has dynamic sizes, so one compile serves both. Times are the thread's CPU time.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

import onnxjit
from onnxjit.cli.bench import difference
from onnxjit.cli.peers import import_peer
from operator_cases import CASES, CONSTANTS, INPUTS

SIZES = {
    "small": {"n": 4, "m": 16, "h": 8, "w": 8},
    "large": {"n": 1000, "m": 1000, "h": 160, "w": 200},
}
TURNS, TURN_SECONDS = 5, 0.004


def model_of(body: str) -> bytes:
    names = set(re.findall(r"\w+", body))
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in names)
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {body} }}")
    used = (name for name in CONSTANTS if name in names)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[n], n) for n in used)
    return model.SerializeToString()


def feed_for(session: Any, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    random, feed = np.random.default_rng(0), {}
    for arg in session.get_inputs():
        shape = [sizes.get(size, size) for size in arg.shape]
        if arg.dtype.kind == "f":
            feed[arg.name] = random.random(shape).astype(arg.dtype)
        else:
            feed[arg.name] = random.integers(
                2 if arg.dtype.kind == "b" else min(sizes["n"], 200), size=shape
            ).astype(arg.dtype)
    return feed


def seconds_per_run(run: Callable[[], Any]) -> float:
    runs, start = 0, time.thread_time()
    while (elapsed := time.thread_time() - start) < TURN_SECONDS:
        for _ in range(count := 1 + runs):
            run()
        runs += count
    return elapsed / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match this")
    parser.add_argument("--below", type=float, default=np.inf, help="list only lower speedups")
    args, speedups = parser.parse_args(), {size: [] for size in SIZES}
    for body in (body for body in CASES if re.search(args.pattern, body)):
        sessions = []
        for engine in (onnxjit, import_peer("onnxruntime")):
            options = engine.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            sessions.append(engine.InferenceSession(model_of(body), options))
        for size, sizes in SIZES.items():
            feed = feed_for(sessions[0], sizes)
            runs = [
                lambda session=session, feed=feed: session.run(None, feed) for session in sessions
            ]
            error = difference(*(run() for run in runs))
            own, peer = np.min([list(map(seconds_per_run, runs)) for _ in range(TURNS)], axis=0)
            speedups[size].append(peer / own)
            if peer / own < args.below or error > 1e-3:
                differs = f"  differs by {error:.0e}" * (error > 1e-3)
                print(
                    f"{peer / own:6.2f}x {own * 1e6:9.1f} µs  {size}  {body}{differs}", flush=True
                )
    for size, ratios in speedups.items():
        slower = sum(ratio < 1 for ratio in ratios)
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"{size}: mean {mean:.2f}x, least {least:.2f}x, slower in {slower} of {len(ratios)}")


if __name__ == "__main__":
    main()
