"""`TensorrtExecutionProvider`: its options, what it takes, and when it builds engines."""

import json
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import tensorrt as trt

from onnxjit import errors
from onnxjit.providers.cache import EngineCache, content_key
from onnxjit.providers.interface import Engine, Provider, Subgraph
from onnxjit.providers.settings import Settings, cuda_device
from onnxjit.providers.tensorrt_builder import LOGGER, VERSION, BuildOptions, Network, Timings
from onnxjit.providers.tensorrt_context import Context
from onnxjit.providers.tensorrt_half import in_half_precision
from onnxjit.providers.tensorrt_profiles import (
    Profile,
    Range,
    Sizes,
    check_fit,
    holds,
    read_profiles,
    widenings,
)
from onnxjit.runtime.cuda import CudaDevice

# Going on without these would not be what the user meant.
_REFUSED_FLAGS = (
    "trt_dla_enable",
    "trt_dump_ep_context_model",
    "trt_engine_decryption_enable",
    "trt_weight_stripped_engine_enable",
)
_REFUSED_PATHS = ("trt_extra_plugin_lib_paths", "trt_int8_calibration_table_name")
_ALWAYS_ON = ("trt_force_sequential_engine_build", "trt_layer_norm_fp32_fallback")


class TensorrtExecutionProvider(Provider):
    option_prefix = "trt_"
    # These versions allocate afresh in each run of such an operator.
    avoids_data_dependent_shapes = (10, 0) <= VERSION <= (10, 7)
    device: CudaDevice

    def __init__(self, settings: Settings) -> None:
        refused = [*filter(settings.flag, _REFUSED_FLAGS), *filter(settings.text, _REFUSED_PATHS)]
        if refused:
            raise errors.InvalidArgument(f"{settings.provider} does not have {', '.join(refused)}")
        for name in _ALWAYS_ON:
            settings.flag(name)
        self.is_half = settings.flag("trt_fp16_enable")
        self.options = _build_options(settings)
        self.profiles = read_profiles(settings)

        folder = settings.text("trt_engine_cache_path") or "."
        self.engines = EngineCache(folder if settings.flag("trt_engine_cache_enable") else None)
        self.prefix = settings.text("trt_engine_cache_prefix") or "tensorrt"
        if not re.fullmatch(r"[^/\\\0]+", self.prefix):
            raise settings.invalid("trt_engine_cache_prefix", "the start of a file's name")
        folder = settings.text("trt_timing_cache_path") or folder
        cache = EngineCache(folder if settings.flag("trt_timing_cache_enable") else None, ".timing")
        takes_any_timings = settings.flag("trt_force_timing_cache")

        self.device = cuda_device(settings)
        self.timings = Timings(cache, None if takes_any_timings else self.device.model)
        trt.init_libnvinfer_plugins(LOGGER, "")  # RoiAlign is one, for example.

    def decline(self, subgraph: Subgraph) -> Mapping[str, str]:
        """The parser checks little after its first error, so only a clean parse proves support.

        Raising has the halves offered in turn, until each fault is a single node's.
        """
        nodes = list(ir.from_proto(onnx.load_from_string(subgraph.onnx)).graph.all_nodes())
        # The parser would take such an operator for the standard one of that name.
        if domains := sorted({node.domain for node in nodes} - {""}):
            raise errors.EPFail(f"TensorRT does not know the domain {domains[0]}")
        if _has_doubles(subgraph, nodes):
            raise errors.EPFail("TensorRT would compute float64 in float32")
        self.device.select()
        Network(subgraph.onnx).check_interface(subgraph)
        return {}

    def compile(self, subgraph: Subgraph) -> Engine:
        self.device.select()
        return TensorrtEngine(self, subgraph)


class TensorrtEngine(Engine):
    """It is built for the user's profiles, or else again whenever a shape is out of range."""

    def __init__(self, provider: TensorrtExecutionProvider, subgraph: Subgraph) -> None:
        self._provider = provider
        self._inputs, self._outputs = subgraph.inputs, subgraph.outputs
        self._onnx = in_half_precision(subgraph) if provider.is_half else subgraph.onnx
        network = Network(self._onnx)
        network.check_interface(subgraph)
        self._shape_inputs = network.shape_inputs
        self.host_inputs = [i for i, p in enumerate(self._inputs) if p.name in self._shape_inputs]
        self._varying = [p for p in self._inputs if p.name in self._shape_inputs or None in p.shape]
        self._given = self._given_profiles()

        gpu = "" if provider.options.hardware_compatible else provider.device.model
        facts = repr((trt.__version__, gpu, provider.options, self._given))
        self._key = f"{provider.prefix}-{content_key(self._onnx, facts)}"
        self._lock = threading.Lock()
        self._profiles: list[Profile] = []
        self._restore()
        if self._given and not self._profiles:
            self._build(network, self._given)

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        feed = {port.name: array for port, array in zip(self._inputs, inputs, strict=True)}
        sizes = {port.name: self._sizes(port.name, feed[port.name]) for port in self._varying}
        with self._lock:
            self._provider.device.select()
            if not any(holds(profile, sizes) for profile in self._profiles):
                self._widen(sizes)
            index = [holds(profile, sizes) for profile in self._profiles].index(True)
            return self._context.run(index, feed)

    def _sizes(self, name: str, array: Any) -> Sizes:
        return tuple(array.ravel().tolist() if name in self._shape_inputs else array.shape)

    def _given_profiles(self) -> list[Profile]:
        """Empty if the shapes have to be learned from runs."""
        if not self._varying:
            return [{}]
        profiles = self._provider.profiles
        if missing := [p.name for p in self._varying if profiles and p.name not in profiles[0]]:
            message = (
                f"trt_profile_*_shapes do not name {missing}, so the TensorRT engine that reads "
                "them is built as shapes arrive."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
            return []
        for profile in profiles:
            for port in self._varying:
                check_fit(port, profile[port.name], is_shape=port.name in self._shape_inputs)
        return [{port.name: profile[port.name] for port in self._varying} for profile in profiles]

    def _widen(self, sizes: Mapping[str, Sizes]) -> None:
        if self._given:
            misfits = (
                f"{name!r} is {list(sizes[name])}, not from {span}"
                for profile in self._given
                for name, span in profile.items()
                if not span.holds(sizes[name])
            )
            raise errors.EPFail(f"no profile of trt_profile_*_shapes fits: {'; '.join(misfits)}")
        network = Network(self._onnx)
        *hopeful, exact = widenings(self._profiles[0] if self._profiles else None, sizes)
        for profile in hopeful:
            with suppress(errors.EPFail):
                return self._build(network, [profile])
        return self._build(network, [exact])

    def _build(self, network: Network, profiles: list[Profile]) -> None:
        provider = self._provider
        plan = network.build(profiles, provider.options, provider.timings)
        self._context, self._profiles = Context(plan, self._outputs, provider.device), profiles
        provider.engines.put(self._key, json.dumps(profiles).encode() + b"\n" + plan)

    def _restore(self) -> None:
        if stored := self._provider.engines.get(self._key):
            header, _, plan = stored.partition(b"\n")
            with suppress(errors.EPFail):  # One that TensorRT refuses is built again.
                self._context = Context(plan, self._outputs, self._provider.device)
                self._profiles = [
                    {name: Range(*map(tuple, span)) for name, span in profile.items()}
                    for profile in json.loads(header)
                ]


def _has_doubles(subgraph: Subgraph, nodes: Sequence[ir.Node]) -> bool:
    """Within bodies, they show in weights and in Casts."""
    ports = (port for node in subgraph.nodes for port in (*node.inputs, *node.outputs) if port)
    types = [value.dtype for node in nodes for value in node.inputs if value]
    types += [ir.DataType(node.attributes["to"].value) for node in nodes if node.op_type == "Cast"]
    return ir.DataType.DOUBLE in types or any(port.dtype == np.float64 for port in ports)


def _build_options(settings: Settings) -> BuildOptions:
    if (level := settings.integer("trt_builder_optimization_level", 3)) > 5:
        raise settings.invalid("trt_builder_optimization_level", "from 0 to 5")
    has_streams = settings.text("trt_auxiliary_streams", "-1") != "-1"
    return BuildOptions(
        tf32=settings.flag("use_tf32"),
        sparsity=settings.flag("trt_sparsity_enable"),
        hardware_compatible=settings.flag("trt_engine_hw_compatible"),
        optimization_level=level,
        workspace_bytes=settings.integer("trt_max_workspace_size"),
        auxiliary_streams=settings.integer("trt_auxiliary_streams") if has_streams else None,
    )
