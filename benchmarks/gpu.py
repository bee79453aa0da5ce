"""Race the CUDA provider against PyTorch, eager and compiled, at the same precision.

Each case has a process of its own. All prepare at once; then each is timed while the others wait.
A timing is one call and the wait for its result, with inputs and outputs on the GPU.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
os.environ.setdefault("OMP_NUM_THREADS", "2")

import numpy as np
import torch

import gpu_models
import onnxjit

Run = Callable[[], Any]

OPTIONS = {"f32": {}, "tf32": {"use_tf32": 1}, "f16": {"use_fp16": 1}}
TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 2e-2}
"""Of the greatest difference from the CPU's answer, relative to its largest element."""
RIVALS = ("eager", "compile", "compile+graphs")
_MODES = {"compile": "default", "compile+graphs": "reduce-overhead"}
_ROUNDS, _SECONDS_EACH = 5, 0.05


class Case(NamedTuple):
    model: str
    batch: int
    precision: str


def onnxjit_runs(case: Case, path: Path) -> dict[str, Run]:
    feed = gpu_models.feed(case.model, case.batch)
    plain, tuned = (
        onnxjit.InferenceSession(
            path, providers=[("CUDAExecutionProvider", OPTIONS[case.precision] | more)]
        )
        for more in ({}, {"tunable_op_tuning_enable": 1})
    )
    arrays = {name: x.numpy() for name, x in feed.items()}

    def bound(session: onnxjit.InferenceSession) -> Run:
        binding = session.io_binding()
        for name, x in feed.items():
            binding.bind_ortvalue_input(name, onnxjit.OrtValue.from_dlpack(x.cuda()))
        binding.bind_output("output", "cuda")
        return lambda: session.run_with_iobinding(binding) or binding.get_outputs()[0]

    return {
        "onnxjit": bound(plain),
        "onnxjit tuned": bound(tuned),
        "onnxjit numpy": lambda: plain.run(None, arrays)[0],
    }


def torch_runs(case: Case, rivals: list[str]) -> dict[str, Run]:
    torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    dtype = torch.float16 if case.precision == "f16" else torch.float32
    model = gpu_models.build(case.model).to("cuda", dtype)
    inputs = [
        x.to("cuda", dtype if x.is_floating_point() else x.dtype)
        for x in gpu_models.feed(case.model, case.batch).values()
    ]
    if case.model == "resnet50" and case.precision != "f32":  # as tensor cores want it
        model = model.to(memory_format=torch.channels_last)

    def waiting_for(function: Callable[..., torch.Tensor]) -> Run:
        def run() -> torch.Tensor:
            result = function(*inputs)
            torch.cuda.synchronize()
            return result

        return run

    return {
        name: waiting_for(torch.compile(model, mode=_MODES[name]) if name in _MODES else model)
        for name in rivals
    }


def milliseconds(runs: dict[str, Run]) -> dict[str, float]:
    """The median of several rounds, in which they take turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _, (name, run) in itertools.product(range(_ROUNDS), runs.items()):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _SECONDS_EACH:
            run()
            count += 1
        times[name].append(1000 * elapsed / count)
    return {name: statistics.median(each) for name, each in times.items()}


def error_of(output: Any, expected: torch.Tensor) -> float:
    return float((torch.from_dlpack(output).cuda() - expected).abs().max() / expected.abs().max())


@torch.no_grad()
def serve(pipe: Connection, case: Case, folder: Path, rivals: list[str]) -> None:
    """It waits for a word before each of its later stages, and answers when that is done."""
    try:
        runs = torch_runs(case, rivals)
        for run in [*runs.values()] * 3:
            run()
        pipe.recv()
        runs = onnxjit_runs(case, folder / f"{case.model}.onnx") | runs
        expected = torch.from_numpy(np.load(folder / f"{case.model}-{case.batch}.npy")).cuda()
        errors = {name: error_of(runs[name](), expected) for name in runs if "tuned" not in name}
        pipe.send(None)
        pipe.recv()
        errors["onnxjit tuned"] = error_of(runs["onnxjit tuned"](), expected)  # It tunes now.
        for run in [*runs.values()] * 2:
            run()
        pipe.send({**case._asdict(), "ms": milliseconds(runs), "errors": errors})
        pipe.recv()  # Ending would disturb the next case.
    except Exception:
        traceback.print_exc()


def prepare(model: str, batches: list[int], folder: Path) -> None:
    """Export the model, and save the CPU's answers."""
    gpu_models.export(model, folder / f"{model}.onnx")
    session = onnxjit.InferenceSession(folder / f"{model}.onnx")
    for batch in batches:
        feed = {name: x.numpy() for name, x in gpu_models.feed(model, batch).items()}
        np.save(folder / f"{model}-{batch}.npy", session.run(None, feed)[0])


def race(arguments: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    exporters = [
        context.Process(target=prepare, args=(model, arguments.batches, folder))
        for model in arguments.models
    ]
    for exporter in exporters:
        exporter.start()
    pipes = []
    for case in itertools.product(arguments.models, arguments.batches, arguments.precisions):
        pipe, far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, Case(*case), folder, arguments.rivals)).start()
        far_end.close()
        pipes.append(pipe)
    for exporter in exporters:
        exporter.join()
    ready = _answers(pipes)
    results = []
    for pipe in ready:
        results += _answers([pipe]).values()
        print(*map(row, results[-1:]), flush=True)
    _answers(pipes)
    return results


def _answers(pipes: list[Connection]) -> dict[Connection, Any]:
    """Of the cases that have not failed."""
    answers = {}
    for pipe in pipes:
        with contextlib.suppress(OSError):
            pipe.send(None)
    for pipe in pipes:
        with contextlib.suppress(EOFError, OSError):
            answers[pipe] = pipe.recv()
    return answers


def is_right(result: dict[str, Any]) -> bool:
    own = (error for name, error in result["errors"].items() if name.startswith("onnxjit"))
    return all(error < TOLERANCES[result["precision"]] for error in own)


def row(result: dict[str, Any]) -> str:
    times = ", ".join(f"{name} {ms:.3f}" for name, ms in result["ms"].items())
    verdict = f"error {result['errors']['onnxjit']:.1e}" + " WRONG" * (not is_right(result))
    return f"{result['model']} b{result['batch']} {result['precision']}: {times} ms; {verdict}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=gpu_models.NAMES, default=gpu_models.NAMES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--folder", type=Path, help="keep the exported models here")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        results = race(arguments, arguments.folder or Path(temporary))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    count = len(arguments.models) * len(arguments.batches) * len(arguments.precisions)
    return int(len(results) < count or not all(map(is_right, results)))


if __name__ == "__main__":
    raise SystemExit(main())
