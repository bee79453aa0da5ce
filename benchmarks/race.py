"""Time onnxjit beside ONNX Runtime and OpenVINO, and check its answers.

Each engine is frozen while another is timed, so that no spinning thread takes a core. Turns
alternate, and medians are compared. The speedup is the faster peer's time over onnxjit's. Answers
are checked against ONNX Runtime's with exact int8 sums. If onnxjit's differ, the exit status is 1.
OpenVINO is left out where it fails or differs; ONNX Runtime is timed even where its sums saturate.
"""

import argparse
import json
import platform
import re
import statistics
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import catalog
from engines import REFERENCE, Engine, EngineFailed
from onnxjit.cli.bench import difference
from onnxjit.cli.peers import PEERS
from onnxjit.jit import target as targets
from onnxjit.runtime.threads import available_cores

TURN_SECONDS = 0.15

Row = dict[str, Any]


def tolerance(model: str, precision: str) -> float:
    """Quantized graphs amplify rounding: the peers differ by 0.12 on minilm_int8."""
    if "int8" in model:
        return 0.2
    if "qdq" in model or precision != "f32":
        return 0.05
    return 1e-3 if model == "piper" else 2e-4


def race_feed(
    engines: Mapping[str, Engine], feed: Path, expected: list[Any], limit: float, rounds: int
) -> Row:
    errors, faults = {}, {}

    for name, engine in engines.items():
        try:
            error = difference(engine.outputs(feed), expected)
        except EngineFailed as failure:
            faults[name] = str(failure)
            continue
        if error <= limit or name == "onnxruntime":
            errors[name] = error
        else:
            faults[name] = f"off by {error:.1e}"

    turns: dict[str, list[float]] = {name: [] for name in errors}
    for _ in range(rounds):
        for name in list(turns):
            try:
                turns[name].append(engines[name].seconds_per_run(feed, TURN_SECONDS))
            except EngineFailed as failure:
                faults[name] = str(failure)
                del turns[name]
    ms = {name: 1e3 * statistics.median(times) for name, times in turns.items()}
    rivals = [time for name, time in ms.items() if name != "onnxjit"]
    speedup = min(rivals) / ms["onnxjit"] if rivals and "onnxjit" in ms else None
    return {"ms": ms, "speedup": speedup, "errors": errors, "faults": faults}


def race_model(folder: Path, args: argparse.Namespace) -> Iterator[Row]:
    engines = {
        name: Engine(name, folder / "model.onnx", args.threads, args.precision)
        for name in ("onnxjit", *args.against)
    }
    reference = Engine(REFERENCE, folder / "model.onnx", args.threads, args.precision)
    try:
        for feed in sorted(folder.glob("feeds/*.npz"), key=_in_numeric_order):
            row = race_feed(
                engines,
                feed,
                reference.outputs(feed),
                tolerance(folder.name, args.precision),
                args.rounds,
            )
            yield {"model": folder.name, "feed": feed.stem, **row}
    finally:
        for engine in (reference, *engines.values()):
            engine.close()


def conditions(args: argparse.Namespace) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = "onnxjit", *args.against, "llvmlite", "numpy"
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "target": targets.default().cpu,
        "cores": available_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"Python": platform.python_version()}
        | {package: metadata.version(package) for package in packages},
        "threads": args.threads,
        "precision": args.precision,
        "rounds": args.rounds,
    }


def describe(row: Row, engines: list[str]) -> str:
    times = "".join(f"{row['ms'].get(name, float('nan')):13.4f}" for name in engines)
    faults = "; ".join(f"{name}: {fault}" for name, fault in row["faults"].items())
    case = f"{row['model']} {row['feed']}"
    return f"{case:32}{times}{row['speedup'] or float('nan'):9.2f}  {faults}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODELS_DIR", type=Path, help="what build.py wrote")
    parser.add_argument("names", metavar="NAME", nargs="*", help="models or groups; default: all")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each engine")
    parser.add_argument("--no-openvino", action="store_true", help="race ONNX Runtime alone")
    parser.add_argument("--json", type=Path, help="write the results here, for report.py")
    args = parser.parse_args()
    args.against = ["onnxruntime"] if args.no_openvino else list(PEERS)
    built = sorted(path.parent.name for path in args.models.glob("*/model.onnx"))
    args.names = catalog.expand(args.names) or built
    missing = [name for name in args.names if name not in built]
    if missing or not built:
        parser.error(f"{args.models} lacks {', '.join(missing) or 'models'}: run build.py")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return args


def main() -> int:
    args, rows = parse_arguments(), []
    results, engines = {**conditions(args), "cases": rows}, ["onnxjit", *args.against]
    print(f"{'ms per run':32}{''.join(f'{name:>13}' for name in engines)}{'speedup':>9}")
    for name in args.names:
        for row in race_model(args.models / name, args):
            print(describe(row, engines), flush=True)
            rows.append(row)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1) + "\n")
    speedups = [row["speedup"] for row in rows if row["speedup"]]
    print(f"{len(speedups)} of {len(rows)} right")
    if speedups:
        print(f"mean speedup {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}")
    return int(len(speedups) < len(rows))


def _in_numeric_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.stem)


if __name__ == "__main__":
    sys.exit(main())
