"""Other runtimes, for `onnxjit bench` to compare with."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxjit import errors

type Runner = Callable[[Mapping[str, Any]], Sequence[Any]]


def import_peer(name: str) -> ModuleType:
    if name not in PEERS:
        raise errors.InvalidArgument(f"unknown engine {name!r}: choose from {', '.join(PEERS)}")
    # Both report usage over the network unless they are told not to before they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    except ImportError:
        raise errors.InvalidArgument(f"{name} is not installed: pip install {name}") from None


def _open_onnxruntime(
    onnxruntime: ModuleType, model: Path, threads: int, *, is_exact: bool = False
) -> Runner:
    """Unless it is asked to be exact, its int8 sums saturate on x86 CPUs that lack VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _open_openvino(
    openvino: ModuleType, model: Path, threads: int, precision: str = "f32"
) -> Runner:
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,  # left alone, it computes in bfloat16
    }
    if precision == "f32":
        config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0  # or it quantizes what meets 4-bit weights
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True).to_tuple()


PEERS: dict[str, Callable[..., Runner]] = {
    "onnxruntime": _open_onnxruntime,
    "openvino": _open_openvino,
}
