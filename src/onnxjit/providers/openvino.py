"""OpenVINO as a provider. It is given floating-point work only."""

import io
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from onnxjit.providers.cache import EngineCache, content_key
from onnxjit.providers.interface import Engine, Node, Port, Provider, Subgraph
from onnxjit.providers.settings import Settings
from onnxjit.runtime import cpu, threads

_PRECISIONS = {"FP32": "f32", "FP16": "f16", "BF16": "bf16"}
_FLOATS_AND_TRUTHS = frozenset(map(np.dtype, ["float32", "float16", "bool"]))
_READ_INDICES = frozenset(["Gather", "GatherElements", "GatherND", "RoiAlign"])
_MAKE_INDICES = frozenset(["ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"])
_DEVIATIONS: list[tuple[str, dict[str, int | str]]] = [
    ("Attention", {}),
    ("AveragePool", {"ceil_mode": 1, "count_include_pad": 1}),
    ("DFT", {}),
    ("Resize", {"antialias": 1}),
    ("Resize", {"exclude_outside": 1}),
    ("RoiAlign", {"mode": "max"}),
    ("SpaceToDepth", {"mode": "CRD"}),
    ("Unique", {"sorted": 0}),
]
"""OpenVINO 2026.5 accepts operators with these attributes, but fails the standard's own tests."""


class OpenVINOExecutionProvider(Provider):
    def __init__(self, settings: Settings) -> None:
        precision = _PRECISIONS.get(settings.text("precision", "FP32"))
        if precision is None:
            raise settings.invalid("precision", "FP32, FP16 or BF16")
        self._device_type = settings.text("device_type", "CPU")
        self._cache_dir = settings.text("cache_dir")
        self._cache = EngineCache(self._cache_dir or None)
        count = settings.integer("num_of_threads") or settings.threads or threads.available_cores()
        self._config: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,  # left alone, it may choose fewer bits
        }
        if self._device_type == "CPU":
            self._config |= {"INFERENCE_NUM_THREADS": count, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}

        openvino, self._core = _openvino()
        hardware = self._core.get_property(self._device_type, "FULL_DEVICE_NAME")
        features = sorted(cpu.in_use().features)
        self._identity = repr((openvino.__version__, hardware, features, self._config))

    def decline(self, subgraph: Subgraph) -> Mapping[str, str]:
        try:
            model = self._core.read_model(subgraph.onnx)
        except RuntimeError as failure:
            raise RuntimeError(_cause(failure)) from failure
        supported = self._core.query_model(model, self._device_type, self._config)
        for operation in model.get_ops():
            if operation.get_friendly_name() not in supported:
                raise RuntimeError(f"{self._device_type} lacks {operation.get_type_name()}")
        return {node.name: reason for node in subgraph.nodes if (reason := _against(node))}

    def compile(self, subgraph: Subgraph) -> Engine:
        core, where = self._core, (self._device_type, self._config)
        key = content_key(subgraph.onnx, self._identity)
        if (stored := self._cache.get(key)) is not None:
            return _Engine(core.import_model(io.BytesIO(stored), *where), subgraph)
        compiled = core.compile_model(core.read_model(subgraph.onnx), *where)
        engine = _Engine(compiled, subgraph)
        if self._cache_dir:
            compiled.export_model(exported := io.BytesIO())
            self._cache.put(key, exported.getvalue())
        return engine


@cache
def _openvino() -> tuple[Any, Any]:
    """The module, and the process's one core.

    Each core installs a stack for signals. Two that end out of order leave a freed one in place,
    and then Ctrl-C crashes the process.
    """
    # Importing OpenVINO reports usage over the network, unless this import of its fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino, openvino.Core()


class _Engine(Engine):
    def __init__(self, compiled: Any, subgraph: Subgraph) -> None:
        if len(compiled.inputs) != len(subgraph.inputs):
            raise RuntimeError("it dropped an input")
        for output, port in zip(compiled.outputs, subgraph.outputs, strict=True):
            if not _may_have(output.get_partial_shape(), port.shape):
                raise RuntimeError(f"it gives {port.name!r} the shape {output.get_partial_shape()}")
        self._compiled = compiled
        self._idle: list[Any] = []

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        outputs: Sequence[Any] = request.infer(list(inputs), share_inputs=True).to_tuple()
        self._idle.append(request)
        return outputs


def _may_have(shape: Any, sizes: Sequence[int | None]) -> bool:
    return bool(shape.compatible(type(shape)([-1 if size is None else size for size in sizes])))


def _against(node: Node) -> str | None:
    if node.op_type in ("If", "Loop", "Scan"):
        return "its bodies are offered on their own"
    for op_type, attributes in _DEVIATIONS:
        if node.op_type == op_type and attributes.items() <= node.attributes.items():
            return f"its {op_type} differs from the standard's"
    # It narrows 64 bits to 32, and computes some integer operators in floats.
    inputs: Sequence[Port | None] = node.inputs
    outputs = node.outputs
    if node.op_type in _READ_INDICES:
        inputs = inputs[:1]
    if node.op_type in _MAKE_INDICES:
        outputs = tuple(port for port in outputs if port.dtype != np.int64)
    for port in filter(None, (*inputs, *outputs)):
        if port.dtype == np.float64 or not (port.is_fixed or port.dtype in _FLOATS_AND_TRUTHS):
            return f"it is not exact on {port.dtype}"
    return None


def _cause(failure: Exception) -> str:
    """Its messages start with the places in its source that they passed through."""
    lines = (line.strip("- ") for line in str(failure).splitlines())
    return " ".join(line for line in lines if line and " src/" not in line)
