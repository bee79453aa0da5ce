"""Running a traced block on a GPU."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit import dims, errors
from onnxjit.cuda import trials
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.loaded import Loaded
from onnxjit.cuda.lowering import lower_for_gpu
from onnxjit.cuda.recipes import measuring
from onnxjit.cuda.schedule import Schedule
from onnxjit.dims import Symbol
from onnxjit.runtime.devices import AnyArray, CudaArray, DeviceProgram, Places, address_of, is_plain
from onnxjit.runtime.executor import GuardFailed
from onnxjit.runtime.program_set import compiling
from onnxjit.tensor import Block, DType
from onnxjit.tensor.core import Parameter
from onnxjit.tuning import Tuner

_MOST_SCHEDULES = 128


@dataclass
class Tuning:
    """Shared by a session's programs."""

    tuner: Tuner
    tunes: bool
    """Whether a program holds contests in its first run at each size."""
    edition: int = 0
    """Changes when the user adds winners."""


@dataclass(frozen=True)
class _Ready:
    schedule: Schedule
    inputs: Sequence[tuple[int, int, int]]
    """Those that are read: the position, the offset in the arena, and the bytes."""
    outputs: Sequence[tuple[int, tuple[int, ...], DType]]


class GpuProgram(DeviceProgram):
    def __init__(self, gpu: Gpu, block: Block, symbols: Sequence[Symbol], tuning: Tuning) -> None:
        self._gpu, self._tuning, self._symbols = gpu, tuning, symbols
        self.names = [x.op.name for x in block.parameters if isinstance(x.op, Parameter)]
        self._dtypes = [result.dtype for result in block.results]
        procedure = lower_for_gpu(block, gpu.target, gpu.precision)
        own = (n for x in block.parameters for n in x.shape if isinstance(n, Symbol))
        self._formulas = {
            symbol: formula
            for definer in block.definers
            for symbol, formula in zip(
                definer.op.defines, definer.sources[0].op.sizes(), strict=True
            )
        }
        gpu.device.select()
        self._loaded = Loaded(gpu, procedure, frozenset([*symbols, *own, *self._formulas]))
        self._ready: dict[Hashable, _Ready] = {}
        """The most recently used last."""

    def run(self, inputs: Sequence[AnyArray], into: Places, sizes: Sequence[int] = ()) -> list[Any]:
        try:
            return self._run(inputs, into, sizes)
        except errors.Error, GuardFailed:
            raise
        except Exception as failure:  # Each of NVIDIA's libraries has classes of its own.
            raise errors.EPFail(str(failure)) from failure

    def _run(self, inputs: Sequence[AnyArray], into: Places, sizes: Sequence[int]) -> list[Any]:
        gpu, device = self._gpu, self._gpu.device
        key = (self._tuning.edition, *sizes, *[x.shape for x in inputs])
        device.select()
        ready = self._ready.pop(key, None) or self._prepare(inputs, sizes)
        self._ready[key] = ready
        with gpu.turn:
            try:
                if into or CudaArray in map(type, inputs):
                    gpu.follow_default_stream()
                arena = self._stage(ready, inputs)
                ready.schedule.launch(arena)
                outputs = self._outputs(ready, into)  # while the GPU works
                if any(x is not None for x in into.values()) and self._loaded.may_fail:
                    self._finish()  # A failed run leaves the caller's arrays as they were.
                for output, (offset, _, _) in zip(outputs, ready.outputs, strict=True):
                    device.copy(address_of(output), arena + offset, output.nbytes)
            finally:
                self._finish()
        return outputs

    def _finish(self) -> None:
        self._gpu.device.synchronize()
        if failure := self._loaded.take_failure():
            raise failure

    def _stage(self, ready: _Ready, inputs: Sequence[AnyArray]) -> int:
        arena = self._gpu.arena(ready.schedule.arena_bytes)
        for position, offset, size in ready.inputs:
            self._gpu.device.copy(arena + offset, address_of(inputs[position]), size)
        return arena

    def _outputs(self, ready: _Ready, into: Places) -> list[AnyArray]:
        given = {n: array for n, array in into.items() if array is not None}
        if not all(_can_hold(array, *ready.outputs[n][1:]) for n, array in given.items()):
            given = {}
        outputs: list[AnyArray] = []
        for position, (_, shape, dtype) in enumerate(ready.outputs):
            if position in given:
                outputs.append(given[position])
            elif position in into:
                outputs.append(self._gpu.device.empty(shape, dtype))
            else:
                outputs.append(self._gpu.pinned.empty(shape, dtype))
        return outputs

    def _prepare(self, inputs: Sequence[AnyArray], sizes: Sequence[int]) -> _Ready:
        with compiling:
            values = self._values(inputs, sizes)
            ready = self._schedule(values)
            if self._tuning.tunes:
                with self._gpu.turn:
                    self._gpu.follow_default_stream()
                    arena = self._stage(ready, inputs)
                    trials.tune(self._gpu, ready.schedule, arena, self._tuning.tuner)
                    self._finish()
                ready = self._schedule(values)
            for stale in list(self._ready)[: 1 - _MOST_SCHEDULES]:
                self._ready.pop(stale, None)
            return ready

    def _values(self, inputs: Sequence[AnyArray], sizes: Sequence[int]) -> dict[Symbol, int]:
        values = dict(zip(self._symbols, sizes, strict=True))
        for parameter, array in zip(self._loaded.procedure.parameters, inputs, strict=True):
            for size, actual in zip(parameter.shape, array.shape, strict=True):
                if isinstance(size, Symbol) and values.setdefault(size, actual) != actual:
                    raise GuardFailed("sizes that have one name in the model differ")
        for symbol, formula in self._formulas.items():
            values[symbol] = measuring(values)(dims.clamp(formula, symbol.least, symbol.most))
        return values

    def _schedule(self, values: dict[Symbol, int]) -> _Ready:
        procedure, measure = self._loaded.procedure, measuring(values)
        for check in procedure.checks:
            if not measure(check.condition):
                parts = (p if isinstance(p, str) else str(measure(p)) for p in check.message)
                raise (check.error or GuardFailed)("".join(parts))
        schedule = Schedule(self._gpu, self._loaded, self._tuning.tuner, values, measure)
        inputs = [
            (position, schedule.offsets[x.buffer], measure(x.nbytes))
            for position, x in enumerate(procedure.parameters)
            if x.buffer in self._loaded.operands
        ]
        outputs = [
            (schedule.offsets[x.buffer], tuple(map(measure, x.shape)), dtype)
            for x, dtype in zip(procedure.results, self._dtypes, strict=True)
        ]
        return _Ready(schedule, inputs, outputs)


def _can_hold(array: AnyArray, shape: tuple[int, ...], dtype: DType) -> bool:
    return is_plain(array) and array.shape == shape and array.dtype == dtype
