"""From ONNX to a TensorRT network, and from that to a serialized engine."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorrt as trt

from onnxjit import errors
from onnxjit.providers.cache import EngineCache, content_key
from onnxjit.providers.interface import Port, Subgraph
from onnxjit.providers.tensorrt_profiles import Profile

VERSION = tuple(int(part) for part in trt.__version__.split(".")[:2])

_TYPES = {
    "bfloat16": trt.DataType.BF16,
    "bool": trt.DataType.BOOL,
    "float16": trt.DataType.HALF,
    "float32": trt.DataType.FLOAT,
    "float8_e4m3fn": trt.DataType.FP8,
    "int32": trt.DataType.INT32,
    "int64": trt.DataType.INT64,
    "int8": trt.DataType.INT8,
    "uint8": trt.DataType.UINT8,
}
_BUILDING = threading.Lock()
"""A build times kernels, which another build would disturb."""


class _Logger(trt.ILogger):  # type: ignore[misc]
    """A call that fails returns None or False, and tells only its logger why."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._thread = threading.local()

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            vars(self._thread).setdefault("errors", []).append(message)
        is_notable = int(severity) <= int(trt.ILogger.Severity.WARNING)
        logging.getLogger("onnxjit.tensorrt").log(
            logging.INFO if is_notable else logging.DEBUG, "%s", message
        )

    def take_errors(self) -> list[str]:
        return list(vars(self._thread).pop("errors", []))


LOGGER = _Logger()
"""TensorRT keeps the first logger of a process for good."""


def checked(result: Any, action: str) -> Any:
    reasons = LOGGER.take_errors()
    if result is None or result is False:
        raise errors.EPFail("; ".join([f"TensorRT could not {action}", *reasons]))
    return result


@dataclass(frozen=True)
class BuildOptions:
    """Those that change an engine."""

    tf32: bool
    sparsity: bool
    hardware_compatible: bool
    optimization_level: int
    workspace_bytes: int
    auxiliary_streams: int | None

    def apply(self, config: Any) -> None:
        if not self.tf32:
            config.clear_flag(trt.BuilderFlag.TF32)
        if VERSION >= (10, 6):
            config.set_flag(trt.BuilderFlag.STRICT_NANS)
        if self.sparsity:
            config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
        if self.hardware_compatible:
            config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
        if self.workspace_bytes:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, self.workspace_bytes)
        if self.auxiliary_streams is not None:
            config.max_aux_streams = self.auxiliary_streams
        config.builder_optimization_level = self.optimization_level


@dataclass(frozen=True)
class Timings:
    """What earlier builds measured, whatever their models."""

    cache: EngineCache
    gpu: str | None
    """None accepts the timings of any GPU."""

    def attach(self, config: Any) -> Any:
        for stored in (self.cache.get(self._key) or b"", b""):
            table = config.create_timing_cache(stored)
            if table is not None and config.set_timing_cache(table, self.gpu is None):
                break
        return checked(table, "make a timing cache")

    def keep(self, table: Any) -> None:
        self.cache.put(self._key, bytes(table.serialize()))

    @property
    def _key(self) -> str:
        return content_key(trt.__version__, self.gpu or "")


class Network:
    """It is strongly typed, which is the only kind in TensorRT 11."""

    def __init__(self, onnx: bytes) -> None:
        self._builder = trt.Builder(LOGGER)
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._network = checked(self._builder.create_network(flags), "make a network")
        # The parser owns the weights, so it has to outlive every build.
        self._parser = parser = trt.OnnxParser(self._network, LOGGER)
        is_parsed = parser.parse(onnx)
        LOGGER.take_errors()  # They repeat the parser's.
        if not is_parsed:
            reasons = (parser.get_error(index).desc() for index in range(parser.num_errors))
            raise errors.EPFail(f"TensorRT's parser refuses it: {'; '.join(reasons)}")
        self._inputs = [self._network.get_input(i) for i in range(self._network.num_inputs)]
        self.shape_inputs = {tensor.name for tensor in self._inputs if tensor.is_shape_tensor}
        """The inputs whose values decide shapes."""

    def check_interface(self, subgraph: Subgraph) -> None:
        """The parser changes some types with no more than a warning."""
        outputs = map(self._network.get_output, range(self._network.num_outputs))
        types = {tensor.name: tensor.dtype for tensor in (*self._inputs, *outputs)}
        for port in (*subgraph.inputs, *subgraph.outputs):
            if port.dtype.name not in _TYPES or types.get(port.name) != _TYPES[port.dtype.name]:
                raise errors.EPFail(f"TensorRT cannot pass {port.name!r} as {port.dtype}")
            if port.name in self.shape_inputs and not _can_have_profile(port):
                raise errors.EPFail(
                    f"{port.name!r} decides a shape, so TensorRT needs it to be a few integers"
                )

    def build(self, profiles: Sequence[Profile], options: BuildOptions, timings: Timings) -> bytes:
        config = self._builder.create_builder_config()
        options.apply(config)
        for ranges in filter(None, profiles):
            profile = self._builder.create_optimization_profile()
            for name, span in ranges.items():
                declare = (
                    profile.set_shape_input if name in self.shape_inputs else profile.set_shape
                )
                declare(name, *span)
            checked(config.add_optimization_profile(profile) >= 0, "accept a profile")
        with _BUILDING:
            table = timings.attach(config)
            plan = self._builder.build_serialized_network(self._network, config)
            checked(plan, "build an engine")
            timings.keep(table)
        return bytes(plan)


def _can_have_profile(port: Port) -> bool:
    return port.dtype.kind == "i" and len(port.shape) <= 1 and None not in port.shape
