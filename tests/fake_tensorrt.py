"""A strict stand-in for `tensorrt`, whose engines run on ONNX Runtime.

It has the part of the API that onnxjit may use, as each version has it. Like the real one, it
reports most failures by logging them and returning None or False.
"""

import ctypes
import enum
import pickle
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from fake_tensorrt_cuda import Gpu, runtime
from models import peer_answers
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

UNSUPPORTED = {"Det", "Hardmax", "Unique"}
SHAPE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 2, "Tile": 1}

DataType = enum.Enum("DataType", "FLOAT HALF BF16 INT8 INT32 INT64 BOOL UINT8 FP8")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
HardwareCompatibilityLevel = enum.Enum("HardwareCompatibilityLevel", "NONE AMPERE_PLUS")

_TYPES = {TensorProto.DOUBLE: DataType.FLOAT, TensorProto.FLOAT16: DataType.HALF} | {
    getattr(TensorProto, name): DataType[name]
    for name in ("FLOAT", "INT8", "INT32", "INT64", "BOOL", "UINT8")
}


@contextmanager
def installed(version):
    """Within it, the provider is imported afresh, over this version and a fake GPU."""
    library = Library(version, Gpu())
    bindings = SimpleNamespace(runtime=runtime(library.gpu))
    modules = {"tensorrt": library.module(), "cuda": bindings, "cuda.bindings": bindings}
    with pytest.MonkeyPatch.context() as patch:
        for name in _adapter_modules():
            patch.delitem(sys.modules, name)
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        try:
            yield library
        finally:
            for name in _adapter_modules():
                del sys.modules[name]


def _adapter_modules():
    prefixes = ("onnxjit.providers.tensorrt", "onnxjit.runtime.cuda")
    return [name for name in sys.modules if name.startswith(prefixes)]


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)

    def __init__(self):
        self._is_initialized = True


class IOutputAllocator:
    def __init__(self):
        self._is_initialized = True


class Tensor:
    def __init__(self, value, is_shape_tensor):
        kind = value.type.tensor_type
        self.name, self.is_shape_tensor = value.name, is_shape_tensor
        self.dtype = _TYPES.get(kind.elem_type)
        self.shape = tuple(d.dim_value if d.HasField("dim_value") else -1 for d in kind.shape.dim)
        self._numpy = helper.tensor_dtype_to_np_dtype(kind.elem_type)

    def _sample(self, sizes):
        if self.is_shape_tensor:
            return np.array(sizes, self._numpy).reshape(self.shape)
        return np.ones(sizes, self._numpy)


class Network:
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def _read(self, model):
        nodes, self._model = model.graph.node, model
        shapes = {
            name
            for node in nodes
            for index, name in enumerate(node.input)
            if SHAPE_OPERANDS.get(node.op_type) == index
        }
        for node in reversed(nodes):
            if node.op_type != "Shape" and shapes.intersection(node.output):
                shapes.update(node.input)
        self._inputs = [Tensor(value, value.name in shapes) for value in model.graph.input]
        self._outputs = [Tensor(value, False) for value in model.graph.output]

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]


class OnnxParser:
    """It stops at its first error, and ignores domains."""

    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def parse(self, model):
        model = onnx.load_from_string(model)
        self._errors = [n.op_type for n in model.graph.node if n.op_type in UNSUPPORTED][:1]
        self._network._read(model)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: f"no importer for {self._errors[index]}")

    def __del__(self):
        self._network._model = None  # The weights were the parser's.


class Profile:
    def __init__(self):
        self._ranges = {}

    def set_shape(self, input, min, opt, max):
        assert all(size >= 0 for size in min)
        self._ranges[input, False] = _ordered(min, opt, max)

    def set_shape_input(self, input, min, opt, max):
        self._ranges[input, True] = _ordered(min, opt, max)


def _ordered(*bounds):
    if not all(a <= b <= c for a, b, c in zip(*bounds, strict=True)):
        raise RuntimeError("Shape provided for max is inconsistent with other shapes.")
    return tuple(map(tuple, bounds))


class Config:
    __slots__ = (
        "_flags", "_profiles", "_timings", "_workspace", "builder_optimization_level",
        "hardware_compatibility_level", "max_aux_streams",
    )  # fmt: skip

    def __init__(self):
        self._flags, self._profiles, self._timings, self._workspace = {"TF32"}, [], None, None
        self.builder_optimization_level, self.max_aux_streams = 3, -1
        self.hardware_compatibility_level = HardwareCompatibilityLevel.NONE

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._ranges)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        timed = set(serialized_timing_cache.decode().split())
        return SimpleNamespace(
            _timed=timed, serialize=lambda: memoryview(" ".join(sorted(timed)).encode())
        )

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache._timed
        return True


class Library:
    """One version on one GPU, with a record of what it did."""

    def __init__(self, version, gpu):
        self.version, self.gpu = version, gpu
        self.builds, self.timed = [], []
        self.refuses_builds = self.refuses_plans = False
        self._logger = None
        self.release = tuple(map(int, version.split(".")[:2]))
        self.strongly_typed = 1 if self.release < (11, 0) else 0

    def adopt(self, logger):
        assert logger._is_initialized
        assert self._logger in (None, logger), "the first logger is kept for good"
        self._logger = logger

    def fail(self, reason, result=None):
        self._logger.log(ILogger.Severity.ERROR, reason)
        return result

    def module(self):
        flags = ["TF32", "SPARSE_WEIGHTS"]
        flags += ["FP16", "INT8"] * (self.release < (11, 0))
        flags += ["STRICT_NANS"] * (self.release >= (10, 6))
        shared = (DataType, TensorLocation, MemoryPoolType, HardwareCompatibilityLevel, ILogger)
        return SimpleNamespace(
            __version__=self.version,
            BuilderFlag=enum.Enum("BuilderFlag", flags),
            NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=self.strongly_typed),
            Builder=lambda logger: Builder(self, logger),
            Runtime=lambda logger: Runtime(self, logger),
            init_libnvinfer_plugins=lambda logger, namespace: self.adopt(logger) or True,
            **{each.__name__: each for each in (*shared, IOutputAllocator, OnnxParser)},
        )


class Builder:
    def __init__(self, library, logger):
        library.adopt(logger)
        self._library = library

    def create_network(self, flags):
        assert flags == 1 << self._library.strongly_typed
        return Network()

    def create_builder_config(self):
        return Config()

    def create_optimization_profile(self):
        return Profile()

    def build_serialized_network(self, network, config):
        library, model = self._library, network._model
        assert "FP16" not in config._flags, "a strongly typed network takes no precision flag"
        if library.refuses_builds:
            return library.fail("no tactic was found")
        varying = {(t.name, t.is_shape_tensor) for t in network._inputs if _varies(t)}
        for ranges in config._profiles or [{}]:
            if set(ranges) != varying:
                return library.fail("the profile does not match the dynamic inputs")
            for bound in range(3):
                sizes = {name: bounds[bound] for (name, _), bounds in ranges.items()}
                feed = {t.name: t._sample(sizes.get(t.name, t.shape)) for t in network._inputs}
                try:
                    _compute(model, feed)
                except Exception:
                    return library.fail("the profile's bounds are not self-consistent")
        untimed = {node.op_type for node in model.graph.node} - config._timings
        config._timings |= untimed
        library.timed += untimed
        library.builds.append(SimpleNamespace(model=model, config=config))
        is_portable = config.hardware_compatibility_level != HardwareCompatibilityLevel.NONE
        gpu = None if is_portable else library.gpu.name
        return memoryview(pickle.dumps((library.version, gpu, model, config._profiles)))


def _compute(model, feed):
    """ONNX Runtime would cancel the Casts to float16, and compute in float32."""
    casts = (node for node in model.graph.node if node.op_type == "Cast")
    if any(node.attribute[-1].i == TensorProto.FLOAT16 for node in casts):
        return ReferenceEvaluator(model).run(None, feed)
    return peer_answers(model, feed)


def _varies(tensor):
    return tensor.is_shape_tensor or -1 in tensor.shape


class Runtime:
    def __init__(self, library, logger):
        library.adopt(logger)
        self._library = library

    def deserialize_cuda_engine(self, serialized_engine):
        library = self._library
        version, gpu, model, profiles = pickle.loads(serialized_engine)
        assert version == library.version
        assert gpu in (None, library.gpu.name)
        if library.refuses_plans:
            library.refuses_plans = False
            return library.fail("the plan is not valid here")
        return CudaEngine(library, model, profiles)


class CudaEngine:
    def __init__(self, library, model, profiles):
        self._library, self._profiles, self._network = library, profiles or [{}], Network()
        self._network._read(model)
        self._inputs = {tensor.name: tensor for tensor in self._network._inputs}
        self._device = library.gpu.current

    def get_tensor_location(self, name):
        return TensorLocation.HOST if self._inputs[name].is_shape_tensor else TensorLocation.DEVICE

    def create_execution_context(self):
        return ExecutionContext(self)


class ExecutionContext:
    active_optimization_profile = property(lambda self: self._profile)

    def __init__(self, engine):
        self._engine, self._gpu, self._fail = engine, engine._library.gpu, engine._library.fail
        self._profile, self._shapes, self._addresses, self._allocators = 0, {}, {}, {}
        self._is_queued, self._user = False, None

    def _change(self):
        assert not self._is_queued, "the context is still at work"
        assert self._user in (None, threading.get_ident()), "two threads use one context"
        self._user = threading.get_ident()

    def _allows(self, name, is_shape, sizes):
        least, _, most = self._engine._profiles[self._profile].get((name, is_shape), [None] * 3)
        if least is None:
            return tuple(sizes) == self._engine._inputs[name].shape
        return all(a <= n <= b for a, n, b in zip(least, sizes, most, strict=True))

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._change()
        self._profile, self._shapes, self._addresses = profile_index, {}, {}
        return True

    def set_input_shape(self, name, shape):
        self._change()
        if not self._allows(name, False, shape):
            return self._fail(f"{name} is outside the profile", False)
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, memory):
        self._change()
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name, output_allocator):
        assert output_allocator._is_initialized
        assert name not in self._allocators, "each call leaks a reference"
        self._allocators[name] = output_allocator
        return True

    def execute_async_v3(self, stream_handle):
        """Sizes may be data, so it waits for its inputs. The outputs are only enqueued."""
        self._change()
        self._user, gpu, feed = None, self._gpu, {}
        assert gpu.current == self._engine._device
        gpu.drain(stream_handle)
        for name, tensor in self._engine._inputs.items():
            shape, address = self._shapes[name], self._addresses[name]
            assert address, "even an empty input needs an address"
            assert (address in gpu.memory) != tensor.is_shape_tensor
            read = ctypes.string_at if tensor.is_shape_tensor else gpu.view
            content = bytes(read(address, int(np.prod(shape)) * tensor._numpy.itemsize))
            feed[name] = np.frombuffer(content, tensor._numpy).reshape(shape)
            if tensor.is_shape_tensor and not self._allows(name, True, feed[name].ravel()):
                return self._fail(f"{name} is outside the profile", False)
        network, writes = self._engine._network, []
        try:
            results = _compute(network._model, feed)
        except Exception:
            return self._fail("the shapes of the inputs do not agree", False)
        for tensor, result in zip(network._outputs, results, strict=True):
            if result.size:
                if not (address := self._memory_for(tensor.name, result.nbytes, stream_handle)):
                    return self._fail("an output could not be allocated", False)
                writes.append((address, result.tobytes()))
            self._allocators[tensor.name].notify_shape(tensor.name, list(result.shape))

        def finish():
            for address, content in writes:
                gpu.view(address, len(content))[:] = content
            self._is_queued = False

        self._is_queued = True
        gpu.enqueue(stream_handle, finish, *(address for address, _ in writes))
        return True

    def _memory_for(self, name, size, stream):
        """It keeps the last address while that is big enough."""
        address = self._addresses.get(name, 0)
        if len(self._gpu.memory.get(address, b"")) < size:
            address = self._allocators[name].reallocate_output_async(
                name, address, size, 256, stream
            )
        self._addresses[name] = address
        return address
